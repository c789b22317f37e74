"""Parsing a large results file in several processes, since msgspec holds the GIL.

Workers are fresh interpreters, so the caller is never forked and needs no ``if __name__`` guard. Every process, the
caller's too, draws segment numbers from one pipe until it is empty. Workers import this module: no NumPy here.
"""

import os
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any, NamedTuple

import msgspec

from detect_eval.io.coco.packing import BadRecord, Piece
from detect_eval.io.coco.pieces import BadJson, Read, file_reader, next_cut, pieces
from detect_eval.io.coco.schema import Layout

_BYTES_PER_PROCESS = 8 << 20  # less is parsed sooner than a worker starts
_SEGMENT_BYTES = 1 << 20
_MOST_SEGMENTS = 1000  # their numbers must fit the smallest pipe buffer
_START = (
    "import gc, sys; gc.disable(); sys.path += sys.argv[2:]\n"
    "from detect_eval.io.coco.workers import serve; serve(sys.argv[1])"
)


class Job(NamedTuple):
    """The records that fill ``start:end`` of a file."""

    path: str
    start: int
    end: int
    layout: Layout


_begun: dict[Job, Callable[[], Iterator[Piece]]] = {}


def pieces_in_parallel(job: Job, threads: int) -> Iterator[Piece]:
    """The same pieces, in the same order, as ``pieces`` gives for that stretch of the file."""
    with ExitStack() as stack:
        yield from (_begun.pop(job, None) or _begin(job, threads, stack))()


@contextmanager
def head_start(job: Job, threads: int) -> Iterator[None]:
    """Set the workers going now, for a ``pieces_in_parallel`` that may follow within the block."""
    with ExitStack() as stack:
        _begun[job] = _begin(job, threads, stack)
        stack.callback(_begun.pop, job, None)
        yield


def _begin(job: Job, threads: int, stack: ExitStack) -> Callable[[], Iterator[Piece]]:
    """Start the workers, and return the function with which the caller joins in and gathers the pieces."""
    path, start, end, layout = job
    read = file_reader(stack.enter_context(open(path, "rb")))  # noqa: SIM115
    if (workers := min(threads, (end - start) // _BYTES_PER_PROCESS) - 1) < 1:
        return lambda: pieces(read, start, end, layout)
    count = min((end - start) // _SEGMENT_BYTES + 1, _MOST_SEGMENTS)
    cuts = [next_cut(read, start + (end - start) * index // count, end, layout) for index in range(1, count)]
    segments = list(zip([start, *(cut[1] for cut in cuts)], [*(cut[0] for cut in cuts), end], strict=True))
    queue, feed = os.pipe()
    stack.callback(os.close, queue)
    os.write(feed, b"".join(index.to_bytes(2) for index in range(count)))
    os.close(feed)
    orders = msgspec.json.encode((list(os.fsencode(path)), segments, layout)).decode()
    started = _start_workers(workers, orders, queue, stack)

    def finish() -> Iterator[Piece]:
        parsed = dict(_drawn(queue, read, segments, layout))
        for worker, output in started:
            if len(parsed) < count and worker.wait() == 0:
                size = output.seek(0, os.SEEK_END)
                output.seek(0)
                while output.tell() < size:
                    index, parsed[index] = pickle.load(output)
        for index, (first, _) in enumerate(segments):
            if index not in parsed:
                # A fault, a wrong cut or a lost worker. All before it parsed, so a record really starts here.
                parsed.clear()
                yield from pieces(read, first, end, layout)
                return
            yield from parsed.pop(index)

    return finish


def _start_workers(count: int, orders: str, queue: int, stack: ExitStack) -> list[tuple[Any, IO[bytes]]]:
    """Each process, with the nameless file that it writes to. Without any, the caller parses everything itself."""
    import subprocess
    import tempfile

    homes = [os.path.dirname(sys.modules[name].__path__[0]) for name in ("detect_eval", "msgspec")]
    command = [sys.executable, "-I", "-S", "-c", _START, orders, *homes]
    # In a frozen or embedding program, sys.executable is that program.
    is_python = os.path.basename(sys.executable or "").lower().startswith("python")
    started: list[tuple[Any, IO[bytes]]] = []
    with suppress(OSError):
        for _ in range(count if is_python else 0):
            output = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            worker = subprocess.Popen(command, stdin=queue, stdout=output, stderr=subprocess.DEVNULL)
            stack.callback(worker.wait)
            stack.callback(worker.kill)
            started.append((worker, output))
    return started


def serve(orders: str) -> None:
    """A worker's life: segment numbers come on standard input, and pieces leave on standard output."""
    path, segments, layout = msgspec.json.decode(orders, type=tuple[list[int], list[tuple[int, int]], Layout])
    with open(bytes(path), "rb") as file:
        for done in _drawn(0, file_reader(file), segments, layout):
            pickle.dump(done, sys.stdout.buffer)
            sys.stdout.buffer.flush()
    os._exit(0)  # the caller is waiting, and there is nothing to clean up


def _drawn(
    queue: int, read: Read, segments: list[tuple[int, int]], layout: Layout
) -> Iterator[tuple[int, list[Piece]]]:
    try:
        while ticket := os.read(queue, 2):
            index = int.from_bytes(ticket)
            yield index, list(pieces(read, *segments[index], layout))
    except (BadJson, BadRecord, ValueError, RecursionError):
        os.read(queue, 2 * _MOST_SEGMENTS)  # later segments are of no use now
