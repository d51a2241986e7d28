"""Lets threads hand their jobs to other processes, since on small tiles they wait for the GIL."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

# A fork starts with the libraries and kernels loaded, and shares them. Only on Linux is it safe.
START = "fork" if sys.platform == "linux" else "spawn"


def _end_with_parent() -> None:
    """A killed run must leave nothing behind that still writes."""

    def watch(parent: Any) -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, args=[multiprocessing.parent_process()], daemon=True).start()


@contextmanager
def offloading(count: int) -> Iterator[Callable[[Any], Any]]:
    """Yield a function that runs a job in one of `count` processes, or here if one was killed."""
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(count, multiprocessing.get_context(START), _end_with_parent) as pool:

        def run(job: Callable[[], Any]) -> Any:
            try:
                return pool.submit(job).result()
            except BrokenProcessPool:
                return job()

        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)  # Inherited: Ctrl-C is ours alone.
        try:
            for _ in range(count):  # Starts them now, before any thread is at work.
                pool.submit(int)
        finally:
            signal.signal(signal.SIGINT, handler)
        try:
            yield run
        finally:
            for process in set(multiprocessing.active_children()) - others:
                process.terminate()
