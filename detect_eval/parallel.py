"""How many CPUs to use, and mapping work over threads."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from numbers import Integral
from pathlib import Path, PurePosixPath
from typing import TypeVar

from detect_eval.errors import UsageError, require_type

Item = TypeVar("Item")
Done = TypeVar("Done")

# Past this many threads the work between NumPy calls, which holds the GIL, dominates.
DEFAULT_THREAD_LIMIT = 8

_chosen: ContextVar[int | None] = ContextVar("threads", default=None)


@cache
def cgroup_quota(root: Path = Path("/")) -> float:
    """The CPUs that the tightest quota on this process's cgroup, or on one above it, allows; infinite without one."""
    try:
        memberships = [line.split(":", 2) for line in (root / "proc/self/cgroup").read_text().splitlines()]
    except OSError:
        return math.inf
    quota = math.inf
    for _, controllers, path in memberships:
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]  # version 1, or 2
        mount, own = root / "sys/fs/cgroup" / ("cpu" if controllers else ""), PurePosixPath(path.lstrip("/"))
        for folder in (own, *own.parents):  # a container sees its own cgroup as the last of these
            with suppress(OSError, ValueError):
                allowed, period = map(int, " ".join((mount / folder / name).read_text() for name in files).split())
                quota = min(quota, math.ceil(allowed / period) if allowed > 0 else math.inf)
    return quota


def thread_count() -> int:
    """The count set by ``using_threads``, else by DETECT_EVAL_THREADS, else the CPUs that this process may use."""
    if chosen := _chosen.get():
        return chosen
    if setting := os.environ.get("DETECT_EVAL_THREADS"):
        if not setting.isdecimal() or int(setting) < 1:
            raise UsageError(f"DETECT_EVAL_THREADS is {setting!r}. Set it to a whole number from 1.")
        return int(setting)
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return int(min(cpus, cgroup_quota(), DEFAULT_THREAD_LIMIT))


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    """Within the block, use at most this many threads or worker processes. None changes nothing."""
    require_type("threads", count, Integral | None, "a whole number")
    if count is not None and count < 1:
        raise UsageError(f"threads is {count}. Use a whole number from 1.")
    token = _chosen.set(count or _chosen.get())
    try:
        yield
    finally:
        _chosen.reset(token)


def thread_map(work: Callable[[Item], Done], items: Sequence[Item]) -> list[Done]:
    """``work`` of each item, in order. Work that maps again stays on its own thread."""
    threads = min(thread_count(), len(items)) if len(items) > 1 else 1
    if threads == 1:
        return [work(item) for item in items]
    with ThreadPoolExecutor(threads, initializer=_chosen.set, initargs=(1,)) as pool:
        return list(pool.map(work, items))
