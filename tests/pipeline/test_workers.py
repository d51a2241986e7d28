import os
import signal
from functools import partial
from types import SimpleNamespace

import pytest

from histocaps.pipeline.errors import InputError
from histocaps.pipeline.workers import run_jobs, worker_count


def job(number, parent, mark, fate):
    if os.getpid() != parent:
        mark.touch()
        if fate == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if fate == "fails":
            raise InputError("a message")
    return number, os.getpid()


def run(tmp_path, monkeypatch, fate):
    monkeypatch.setenv("HISTOCAPS_WORKERS", "2")
    jobs = [partial(job, number, os.getpid(), tmp_path / "mark", fate) for number in range(100)]
    results = []
    run_jobs(jobs, results.append)
    assert (tmp_path / "mark").exists()
    return results


@pytest.mark.parametrize("start", ["fork", "spawn"])
@pytest.mark.parametrize("fate", ["lives", "killed"])
def test_every_job_finishes_once(tmp_path, monkeypatch, fate, start):
    monkeypatch.setattr("histocaps.pipeline.workers.START", start)
    numbers, places = zip(*run(tmp_path, monkeypatch, fate), strict=True)
    assert sorted(numbers) == list(range(100))
    assert (os.getpid() in places) == (fate == "killed")


def test_an_error_in_another_process_keeps_its_message(tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"^a message$"):
        run(tmp_path, monkeypatch, "fails")


def test_the_default_respects_affinity():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        assert worker_count() == 1
    finally:
        os.sched_setaffinity(0, allowed)


def test_windows_gets_no_more_processes_than_it_can_wait_for(monkeypatch):
    import dask.multiprocessing

    asked = []
    monkeypatch.setenv("HISTOCAPS_WORKERS", "128")
    monkeypatch.setattr("histocaps.pipeline.workers.sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(dask.multiprocessing, "get", lambda _g, _k, count, **_: asked.append(count))
    run_jobs([int] * 200, lambda _: None)
    assert asked == [61]


@pytest.mark.parametrize(("megabytes", "count"), [(1, 4), (1400, 2), (9000, 1)])
def test_large_tiles_get_only_the_workers_that_fit_in_memory(monkeypatch, megabytes, count):
    monkeypatch.setenv("HISTOCAPS_WORKERS", "4")
    monkeypatch.setattr("distributed.system.memory_limit", lambda: 4 * 2**30)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=2**40))
    assert worker_count(megabytes * 2**20) == count
