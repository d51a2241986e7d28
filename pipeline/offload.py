"""Lets threads hand their jobs to other processes, once those have started.

Threads cost nothing to start, but on small tiles they spend their time waiting for the GIL.
Processes do not, but take a second to load the kernels. So jobs begin on threads and move over.
"""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any


def _end_with_parent() -> None:
    """A killed run must leave nothing behind that still writes."""

    def watch(parent: Any) -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, args=[multiprocessing.parent_process()], daemon=True).start()


@contextmanager
def offloading(count: int, warm_up: Callable[[], object]) -> Iterator[Callable[[Any], Any]]:
    """Yield a function that runs a job, for `count` + 1 threads to call.

    One job at a time stays in this process. So does any whose process was killed.
    """
    others = set(multiprocessing.active_children())
    context, here = multiprocessing.get_context("spawn"), threading.Semaphore()
    with ProcessPoolExecutor(count, context, _end_with_parent) as pool:

        def run(job: Callable[[], Any]) -> Any:
            if here.acquire(blocking=False):
                try:
                    return job()
                finally:
                    here.release()
            if all(each.done() for each in started):
                with suppress(BrokenProcessPool):
                    return pool.submit(job).result()
            return job()

        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)  # Inherited: Ctrl-C is ours alone.
        try:
            started = [pool.submit(warm_up) for _ in range(count)]
        finally:
            signal.signal(signal.SIGINT, handler)
        try:
            yield run
        finally:
            for process in set(multiprocessing.active_children()) - others:
                process.terminate()
