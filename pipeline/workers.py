"""Runs independent jobs on Dask: on this machine, or on a cluster."""

import operator
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from typing import Any, TypeVar

from pipeline.errors import InputError
from pipeline.offload import offloading

T = TypeVar("T")

FEW_JOBS = 20  # Fewer are over before another process could help.

stopping = threading.Event()  # Set when a run fails or is interrupted; long jobs look at it.


def worker_count() -> int:
    """HISTOCAPS_WORKERS, or the cores that affinity and cgroup limits leave this process."""
    if given := os.environ.get("HISTOCAPS_WORKERS"):
        if not given.isdecimal() or int(given) < 1:
            raise InputError(f"HISTOCAPS_WORKERS is {given!r}; allowed: a whole number from 1.")
        return int(given)
    from dask.system import cpu_count

    return int(cpu_count())


def run_jobs(jobs: Sequence[Callable[[], T]], finished: Callable[[T], None]) -> None:
    """Run every job, and call `finished` here with each result as it arrives."""
    if address := os.environ.get("HISTOCAPS_SCHEDULER"):
        _on_cluster(address, jobs, finished)
    else:
        _locally(jobs, finished)


def _locally(jobs: Sequence[Callable[[], T]], finished: Callable[[T], None]) -> None:
    """Dask's threaded scheduler, which opens no port."""
    from dask.callbacks import Callback
    from dask.threaded import get

    count = worker_count()
    in_processes = count > 1 and len(jobs) >= FEW_JOBS
    stopping.clear()
    with (
        ThreadPoolExecutor(count) as pool,
        offloading(min(count, len(jobs))) if in_processes else nullcontext(operator.call) as run,
        Callback(posttask=lambda _key, result, *_: finished(result)),
    ):
        graph: Any = {("job", -number): (partial(run, job),) for number, job in enumerate(jobs)}
        try:
            get(graph, list(graph), pool=pool)
        except BaseException:
            stopping.set()
            raise


def _on_cluster(
    address: str, jobs: Sequence[Callable[[], T]], finished: Callable[[T], None]
) -> None:
    from distributed import Client, KilledWorker, as_completed

    from pipeline.console import say

    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"HISTOCAPS_SCHEDULER is {address}, but: {error}") from error
    with client:
        say(f"Using {address}, with {sum(client.nthreads().values())} worker threads so far.")
        try:
            futures = [client.submit(job, pure=False) for job in jobs]
            for future in as_completed(futures, loop=client.loop):
                finished(future.result())
        except KilledWorker as error:
            raise InputError("one job killed several workers. Give them more memory.") from error
