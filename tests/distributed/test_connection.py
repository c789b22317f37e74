"""A cluster that is at fault gets a short message. Each one here is made of the test's own processes, on loopback."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.scenes import realistic, saved

pytest.importorskip("distributed")
pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs named pipes")

NODE = """
import asyncio, signal, sys
from distributed import Scheduler, Worker

scheduler, missing = sys.argv[1:]

class Without:
    def __init__(self, finder):
        self.finder = finder
    def find_spec(self, name, *rest):
        return None if name == missing else self.finder.find_spec(name, *rest)
    def __getattr__(self, name):
        return getattr(self.finder, name)

sys.meta_path[:] = map(Without, sys.meta_path)
loopback = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}

async def serve():
    async with Worker(scheduler, nthreads=1, **loopback) if scheduler else Scheduler(port=0, **loopback) as node:
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, lambda: asyncio.ensure_future(node.close()))
        print(node.address, flush=True)
        await node.finished()

asyncio.run(serve())
"""


@pytest.fixture
def start():
    """Start a Python process, which is killed after the test."""
    with ExitStack() as stack:

        def started(*words, stderr=subprocess.PIPE):
            process = subprocess.Popen([sys.executable, *words], stdout=subprocess.PIPE, stderr=stderr, text=True)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield started


@pytest.fixture
def node(start):
    """Start a scheduler, or a worker for the scheduler at an address, and give its process and its address."""

    def started(scheduler="", without="nothing"):
        process = start("-c", NODE, scheduler, without, stderr=subprocess.DEVNULL)
        return process, process.stdout.readline().strip()

    return started


@pytest.fixture
def files(tmp_path):
    truth, found = realistic()
    return saved(tmp_path, gt=truth, dt=found)


@pytest.fixture
def pipe(tmp_path):
    """An input that holds the run up. Opening it for writing returns once the run has got that far."""
    os.mkfifo(tmp_path / "pipe.json")
    return tmp_path / "pipe.json"


def only_message(command):
    (line,) = command.communicate(timeout=120)[1].splitlines()
    return line


@pytest.mark.parametrize("ending", ["kill", "terminate"])
def test_a_scheduler_that_is_lost_while_a_shard_is_read(start, node, files, pipe, ending):
    scheduler, address = node()
    node(address)
    command = start("-m", "detect_eval", "evaluate", files[0], pipe, "--scheduler", address)
    with pipe.open("w"):
        getattr(scheduler, ending)()
        assert only_message(command).startswith(f"error: The Dask scheduler at {address} was lost")
    assert command.returncode == 1


def test_a_scheduler_that_is_lost_while_the_ground_truth_is_read(start, node, files, pipe):
    scheduler, address = node()
    command = start("-m", "detect_eval", "evaluate", pipe, files[1], "--scheduler", address)
    with pipe.open("w") as file:
        scheduler.kill()
        json.dump(realistic()[0], file)
    assert only_message(command).startswith(f"error: The Dask scheduler at {address} was lost")
    assert command.returncode == 1


@pytest.mark.parametrize(
    ("role", "module"), [("worker", "detect_eval"), ("worker", "msgspec"), ("scheduler", "detect_eval")]
)
def test_a_machine_without_the_package(cli, node, files, role, module):
    scheduler = node(without=module if role == "scheduler" else "nothing")[1]
    address = scheduler if role == "scheduler" else node(scheduler, without=module)[1]
    run = cli("evaluate", *files, "--scheduler", scheduler)
    (line,) = run.stderr.splitlines()
    assert line.startswith(f"error: The Dask {role} at {address} cannot import detect-eval") and module in line
    assert run.exit_code == 2


def test_a_worker_without_the_package_that_joins_later(start, node, files, pipe):
    scheduler = node()[1]
    command = start("-m", "detect_eval", "evaluate", pipe, files[1], "--scheduler", scheduler)
    with pipe.open("w") as file:
        worker = node(scheduler, without="detect_eval")[1]
        json.dump(realistic()[0], file)
    assert only_message(command).startswith(f"error: The Dask worker at {worker} cannot import detect-eval")
    assert command.returncode == 2
