import os
import signal
import time
from functools import partial

import pytest

from pipeline.errors import InputError
from pipeline.workers import run_jobs, worker_count


def job(number, parent, mark, fate):
    """Dawdles in the parent until some job has reached another process."""
    if os.getpid() != parent:
        mark.touch()
        if fate == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if fate == "fails":
            raise InputError("a message")
    elif not mark.exists():
        time.sleep(0.05)
    return number, os.getpid()


def run(tmp_path, monkeypatch, fate):
    monkeypatch.setenv("HISTOCAPS_WORKERS", "2")
    jobs = [partial(job, number, os.getpid(), tmp_path / "mark", fate) for number in range(1000)]
    results = []
    run_jobs(jobs, results.append, os.getpid)
    assert (tmp_path / "mark").exists()
    return results


@pytest.mark.parametrize(("fate", "processes"), [("lives", 2), ("killed", 1)])
def test_every_job_finishes_once(tmp_path, monkeypatch, fate, processes):
    numbers, places = zip(*run(tmp_path, monkeypatch, fate), strict=True)
    assert sorted(numbers) == list(range(1000))
    assert len(set(places)) == processes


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
