"""Runs independent jobs on Dask: on this machine, or on a cluster."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from histocaps.pipeline.console import say
from histocaps.pipeline.errors import InputError

T = TypeVar("T")

FEW_JOBS = 20  # Fewer are over before another process could help.
RESERVE = 2**30  # Bytes for the libraries and the lists of tiles.
PATIENCE = 5  # Seconds without a result, after which a cluster is asked for its workers.
MOST_ON_WINDOWS = 61  # Python can wait for no more processes there.
# A fork starts with the libraries and kernels loaded, and shares them. Only on Linux is it safe.
START = "fork" if sys.platform == "linux" else "spawn"

stopping = threading.Event()  # Set when a run fails or is interrupted; long jobs look at it.


def _memory() -> int:
    """The bytes that this process and its children may use."""
    import psutil
    from distributed.system import memory_limit

    limits = [memory_limit(), psutil.virtual_memory().available]
    if sys.platform == "linux":
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return int(min(each for each in limits if each > 0))


def worker_count(bytes_each: int = 0) -> int:
    """HISTOCAPS_WORKERS, or else the cores; but no more workers than the memory has room for."""
    from dask.system import cpu_count

    given = os.environ.get("HISTOCAPS_WORKERS") or str(cpu_count())
    if not given.isdecimal() or (count := int(given)) < 1:
        raise InputError(f"HISTOCAPS_WORKERS is {given!r}; allowed: a whole number from 1.")
    if (
        count * bytes_each > RESERVE
        and (room := max(1, (_memory() - RESERVE) // bytes_each)) < count
    ):
        say(f"Using {room} of {count} workers: each needs {bytes_each >> 20} MB for these tiles.")
        return room
    return count


def run_jobs(
    jobs: Sequence[Callable[[], T]],
    finished: Callable[[T], None],
    in_this_process: bool = False,
    bytes_each: int = 0,
) -> None:
    """Run every job, and call `finished` here with each result as it arrives."""
    if (address := os.environ.get("HISTOCAPS_SCHEDULER")) and not in_this_process:
        _on_cluster(address, jobs, finished)
    else:
        _locally(jobs, finished, worker_count(bytes_each), in_this_process)


def _locally(
    jobs: Sequence[Callable[[], T]], finished: Callable[[T], None], count: int, in_threads: bool
) -> None:
    """Dask's local schedulers, which open no port. On small tiles, threads wait for the GIL."""
    from dask.callbacks import Callback

    graph: Any = {("job", -number): (job,) for number, job in enumerate(jobs)}

    def record(key: Any, result: T, *_: object) -> None:
        del graph[key]
        finished(result)

    count = min(count, max(len(jobs), 1))
    stopping.clear()
    with Callback(posttask=record):
        if count > 1 and len(jobs) >= FEW_JOBS and not in_threads:
            with suppress(BrokenProcessPool):  # If a process is killed, threads do the rest.
                _in_processes(dict(graph), count)
        _in_threads(dict(graph), count)


def _in_threads(graph: Any, count: int) -> None:
    from dask.threaded import get

    with ThreadPoolExecutor(count) as pool:
        try:
            get(graph, list(graph), pool=pool)
        except BaseException:
            stopping.set()
            raise


def _start_worker() -> None:
    """Ctrl-C is the parent's to handle, and a killed run must leave nothing that still writes."""

    def watch(parent: Any) -> None:
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, args=[multiprocessing.parent_process()], daemon=True).start()


def _in_processes(graph: Any, count: int) -> None:
    import dask.multiprocessing
    from dask.callbacks import Callback

    others = set(multiprocessing.active_children())

    def stop_workers(_graph: object, _state: object, failed: bool) -> None:
        if failed:  # Dask would wait for their jobs to end.
            for process in set(multiprocessing.active_children()) - others:
                process.terminate()

    count = min(count, MOST_ON_WINDOWS) if sys.platform == "win32" else count
    with dask.config.set({"multiprocessing.context": START}), Callback(finish=stop_workers):
        dask.multiprocessing.get(
            graph, list(graph), count, optimize_graph=False, initializer=_start_worker, chunksize=1
        )


def _patiently(wait: Callable[..., T], client: Any) -> T:
    """Wait for as long as it takes, and say so when no worker is left to end the wait."""
    had_workers = True
    while True:
        began = time.monotonic()
        try:
            return wait(timeout=PATIENCE)
        except (Empty, TimeoutError):
            if time.monotonic() - began < PATIENCE / 2:  # The job's own error.
                raise
        has_workers = bool(client.nthreads())
        if had_workers and not has_workers:
            say("The cluster has no workers. Start one, or press Ctrl-C: finished work is kept.")
        had_workers = has_workers


def _on_cluster(
    address: str, jobs: Sequence[Callable[[], T]], finished: Callable[[T], None]
) -> None:
    from distributed import Client, KilledWorker

    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"HISTOCAPS_SCHEDULER is {address}, but: {error}") from error
    with client:
        say(f"Using {address}, with {sum(client.nthreads().values())} worker threads so far.")
        try:
            done: SimpleQueue[Any] = SimpleQueue()
            futures = [client.submit(job, pure=False) for job in jobs]
            for future in futures:
                future.add_done_callback(done.put)
            for _ in futures:
                future = _patiently(done.get, client)
                finished(_patiently(future.result, client))  # Its worker may have died since.
                future.release()
        except KilledWorker as error:
            raise InputError("one job killed several workers. Give them more memory.") from error
