import os
import signal
from functools import partial

import pytest

from pipeline.errors import InputError
from pipeline.workers import run_jobs, worker_count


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
    monkeypatch.setattr("pipeline.offload.START", start)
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
