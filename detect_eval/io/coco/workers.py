"""Parsing a large results file in several processes, since msgspec holds the GIL.

The file is divided into segments of about 1 MB, and their numbers are written to a pipe. Every process, the caller's
too, takes numbers from that queue until it is empty. Workers are fresh interpreters, so the caller is never forked and
needs no ``if __name__`` guard. What only the caller needs is imported where it is used, so that they start sooner.
"""

import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, TYPE_CHECKING, NamedTuple

import msgspec

from detect_eval.io.coco.packing import BadRecord, Layout, Piece
from detect_eval.io.coco.splitting import (
    BadJson,
    BadValue,
    Copy,
    Span,
    copier_of_file,
    inside_of_list,
    is_json_lines,
    next_boundary,
    pieces_of_text,
    trimmed,
)

if TYPE_CHECKING:
    from subprocess import Popen

    from detect_eval.io.source import Source

_BYTES_PER_PROCESS = 8 << 20  # less is parsed sooner than a worker starts
_SEGMENT_BYTES = 1 << 20
_MOST_SEGMENTS = 1000  # their numbers must fit the smallest pipe buffer
_NUMBER_BYTES = 2  # of a segment's number in the queue
_WORKER_PROGRAM = (
    "import gc, sys; gc.disable(); sys.path += sys.argv[2:]\n"
    "sys.modules['typing_extensions'] = None\n"  # msgspec does without it, and it is a quarter of the start-up
    "from detect_eval.io.coco.workers import serve; serve(sys.argv[1])"
)


class Job(NamedTuple):
    """The records to parse in a file."""

    path: str
    records: Span
    layout: Layout


class _Orders(NamedTuple):
    """What every process knows of the job."""

    path: bytes  # as the system spells it, which need not be Unicode
    segments: list[Span]
    layout: Layout


class _Segment(NamedTuple):
    number: int
    pieces: list[Piece]


class _Worker(NamedTuple):
    process: "Popen[bytes]"
    output: IO[bytes]  # a nameless file of pickled segments, which unlike a pipe never makes the worker wait


class Parsing:
    """A job that is under way. The workers start at once, and are ended when ``cleanup`` closes.

    It is also the path of its file, so that it can be given to ``evaluate`` in place of that path.
    """

    def __init__(self, job: Job, threads: int, cleanup: ExitStack) -> None:
        self.job = job
        self._copy = copier_of_file(cleanup.enter_context(open(job.path, "rb")))  # noqa: SIM115
        self._workers: list[_Worker] = []
        processes = min(threads, (job.records.end - job.records.start) // _BYTES_PER_PROCESS)
        if processes > 1:  # only workers need orders and a queue
            self._orders = _Orders(os.fsencode(job.path), _segments(self._copy, job), job.layout)
            self._queue = _queue_of(len(self._orders.segments), cleanup)
            self._workers = _start_workers(processes - 1, self._orders, self._queue, cleanup)

    def __fspath__(self) -> str:
        return self.job.path

    @property
    def has_workers(self) -> bool:
        return bool(self._workers)

    def abandon(self) -> None:
        """End the workers, as when the file turns out to need another reading."""
        while self._workers:
            process = self._workers.pop().process
            process.kill()
            process.wait()

    def pieces(self) -> Iterator[Piece]:
        """Join in the work, and give all the records in order."""
        if not self._workers:
            yield from self._pieces_from(self.job.records.start)
            return
        parsed = self._parsed_segments()
        for number, segment in enumerate(self._orders.segments):
            if number not in parsed:
                # A fault, a wrong boundary or a lost worker. All before it parsed, so a record really starts here.
                parsed.clear()
                yield from self._pieces_from(segment.start)
                return
            yield from parsed.pop(number)

    def _pieces_from(self, start: int) -> Iterator[Piece]:
        return pieces_of_text(self._copy, Span(start, self.job.records.end), self.job.layout)

    def _parsed_segments(self) -> dict[int, list[Piece]]:
        parsed = dict(_work_through(self._queue, self._copy, self._orders))
        for worker in self._workers:
            if len(parsed) < len(self._orders.segments):
                parsed.update(_output_of(worker))
        return parsed


def job_of(source: "Source", content: Span, layout: Layout) -> Job | None:
    """The records of a list or of JSON Lines; None if the content is one object."""
    if records := inside_of_list(source.read, content):
        return Job(source.name, records, layout)
    if is_json_lines(source.read, content):
        return Job(source.name, content, layout._replace(lines=True))
    return None


@contextmanager
def reading_ahead(path: str, column: str | None, threads: int | None) -> Iterator[Parsing | str]:
    """Have workers start on what may be a large results file, while the caller imports the engine or reads labels.

    It gives what to evaluate within the block: the parsing that has begun, or else the path. Any fault is left for the
    reader to find.
    """
    from detect_eval.errors import InputError
    from detect_eval.io.source import plain_source
    from detect_eval.parallel import thread_count

    with ExitStack() as cleanup:
        parsing = None
        with suppress(InputError, BadJson, OSError):
            source = plain_source(path) if os.path.isfile(path) and path != "-" else None
            job = source and job_of(source, trimmed(source.read, source.size), Layout(scored=True, column=column))
            parsing = job and Parsing(job, threads or thread_count(), cleanup)
        yield parsing or path


def _segments(copy: Copy, job: Job) -> list[Span]:
    """Spans of about equal size. One that does not really lie between records will fail to parse."""
    start, end = job.records
    count = min((end - start) // _SEGMENT_BYTES + 1, _MOST_SEGMENTS)
    offsets = [start + (end - start) * number // count for number in range(1, count)]
    boundaries = [next_boundary(copy, Span(offset, end), job.layout) for offset in offsets]
    starts = [start, *(boundary.next_start for boundary in boundaries)]
    ends = [*(boundary.end for boundary in boundaries), end]
    return list(map(Span, starts, ends))


def _queue_of(count: int, cleanup: ExitStack) -> int:
    """The reading end of a pipe that holds the numbers below ``count``."""
    queue, writing_end = os.pipe()
    cleanup.callback(os.close, queue)
    os.write(writing_end, b"".join(number.to_bytes(_NUMBER_BYTES) for number in range(count)))
    os.close(writing_end)
    cleanup.callback(_empty, queue)  # which ends a worker that was started just as the caller was interrupted
    return queue


def _empty(queue: int) -> None:
    os.read(queue, _NUMBER_BYTES * _MOST_SEGMENTS)


def _start_workers(count: int, orders: _Orders, queue: int, cleanup: ExitStack) -> list[_Worker]:
    """As many as can be started. Without any, the caller parses everything itself."""
    import subprocess
    import tempfile

    if not os.path.basename(sys.executable or "").lower().startswith("python"):
        return []  # in a frozen or embedding program, sys.executable is that program
    import_paths = [os.path.dirname(sys.modules[name].__path__[0]) for name in ("detect_eval", "msgspec")]
    command = [sys.executable, "-I", "-S", "-c", _WORKER_PROGRAM, msgspec.json.encode(orders).decode(), *import_paths]
    workers = []
    with suppress(OSError):
        for _ in range(count):
            output = cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            process = subprocess.Popen(command, stdin=queue, stdout=output, stderr=subprocess.DEVNULL)
            cleanup.callback(process.wait)
            cleanup.callback(process.kill)
            workers.append(_Worker(process, output))
    return workers


def _output_of(worker: _Worker) -> Iterator[_Segment]:
    """Wait for it. One that failed may have left half a segment, so nothing of its work is used."""
    if worker.process.wait() != 0:
        return
    size = worker.output.seek(0, os.SEEK_END)
    worker.output.seek(0)
    while worker.output.tell() < size:
        yield pickle.load(worker.output)


def serve(encoded_orders: str) -> None:
    """A worker's life: segment numbers come on standard input, and parsed segments leave on standard output."""
    orders = msgspec.json.decode(encoded_orders, type=_Orders)
    with open(orders.path, "rb") as file:
        for segment in _work_through(sys.stdin.fileno(), copier_of_file(file), orders):
            pickle.dump(segment, sys.stdout.buffer)
            sys.stdout.buffer.flush()
    os._exit(0)  # the caller is waiting, and there is nothing to clean up


def _work_through(queue: int, copy: Copy, orders: _Orders) -> Iterator[_Segment]:
    """Parse segments until none is left or one fails. The caller then parses that one again, and names any fault."""
    try:
        while taken := os.read(queue, _NUMBER_BYTES):
            number = int.from_bytes(taken)
            yield _Segment(number, list(pieces_of_text(copy, orders.segments[number], orders.layout)))
    except (BadJson, BadRecord, BadValue, UnicodeError, RecursionError):
        _empty(queue)  # later segments are of no use now
