"""Parsing a large results file in several processes, since msgspec holds the GIL.

Workers are fresh interpreters, so the caller is never forked and needs no ``if __name__`` guard. Every process, the
caller's too, draws segment numbers from one pipe until it is empty. Workers import this module: no NumPy here.
"""

import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress

import msgspec

from detect_eval.io.coco.packing import BadRecord, Piece
from detect_eval.io.coco.pieces import BadJson, Read, file_reader, next_cut, pieces
from detect_eval.io.coco.schema import Layout

BYTES_PER_PROCESS = 12 << 20  # less is parsed sooner than a worker starts
_SEGMENT_BYTES = 1 << 21
_MOST_SEGMENTS = 1000  # their numbers must fit the smallest pipe buffer
_START = "import sys; sys.path += sys.argv[2:]; from detect_eval.io.coco.workers import serve; serve(sys.argv[1])"


def pieces_in_parallel(path: str, start: int, end: int, layout: Layout, processes: int) -> Iterator[Piece]:
    """The same pieces, in the same order, as ``pieces`` gives for that stretch of the file."""
    with open(path, "rb") as file:
        read = file_reader(file)
        if processes < 2:
            yield from pieces(read, start, end, layout)
            return
        count = min((end - start) // _SEGMENT_BYTES + 1, _MOST_SEGMENTS)
        cuts = [next_cut(read, start + (end - start) * index // count, end, layout) for index in range(1, count)]
        segments = list(zip([start, *(cut[1] for cut in cuts)], [*(cut[0] for cut in cuts), end], strict=True))
        parsed = _share_out(path, read, segments, layout, processes - 1)
        for index, (first, _) in enumerate(segments):
            if index not in parsed:
                # A fault, a wrong cut or a lost worker. All before it parsed, so a record really starts here.
                parsed.clear()
                yield from pieces(read, first, end, layout)
                return
            yield from parsed.pop(index)


def serve(job: str) -> None:
    """A worker's life: segment numbers come on standard input, and pieces leave on standard output."""
    path, segments, layout = msgspec.json.decode(job, type=tuple[list[int], list[tuple[int, int]], Layout])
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


def _share_out(
    path: str, read: Read, segments: list[tuple[int, int]], layout: Layout, workers: int
) -> dict[int, list[Piece]]:
    import subprocess
    import tempfile

    queue, feed = os.pipe()
    os.write(feed, b"".join(index.to_bytes(2) for index in range(len(segments))))
    os.close(feed)
    homes = [os.path.dirname(sys.modules[name].__path__[0]) for name in ("detect_eval", "msgspec")]
    job = msgspec.json.encode((list(os.fsencode(path)), segments, layout)).decode()
    # In a frozen or embedding program, sys.executable is that program.
    is_python = os.path.basename(sys.executable or "").lower().startswith("python")
    with ExitStack() as stack:
        stack.callback(os.close, queue)
        started = []
        with suppress(OSError):  # without workers the caller parses everything itself
            for _ in range(workers if is_python else 0):
                output = stack.enter_context(tempfile.TemporaryFile())
                command = [sys.executable, "-I", "-S", "-c", _START, job, *homes]
                worker = subprocess.Popen(command, stdin=queue, stdout=output, stderr=subprocess.DEVNULL)
                stack.callback(worker.wait)
                stack.callback(worker.kill)
                started.append((worker, output))
        parsed = dict(_drawn(queue, read, segments, layout))
        for worker, output in started:
            if len(parsed) < len(segments) and worker.wait() == 0:
                size = output.seek(0, os.SEEK_END)
                output.seek(0)
                while output.tell() < size:
                    index, parsed[index] = pickle.load(output)
        return parsed
