"""Real processes, real signals and a real cluster on loopback."""

import resource
import shutil
import signal
import sys

import pytest

from tests.support import (
    TINY,
    cluster,
    contents,
    encoded,
    noise,
    put,
    run,
    set_params,
    shell,
    spawn,
    stages,
    wait_for,
)

pytestmark = pytest.mark.slow

ENHANCE = (sys.executable, "-m", "histocaps", "pipeline", "enhance")
BATCHES = "data/.work/rows/enhance/*/[0-9a-f]*.npy"
ONE = {"HISTOCAPS_WORKERS": "1"}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    """Twenty shards that take a second or two in all, built by one worker."""
    folder = tmp_path_factory.mktemp("unbroken")
    for number in range(320):
        put(folder / f"tiles/{number % 2}/{number}.png", encoded(noise(number)))
    set_params(folder, TINY | {"data.size": 400})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HISTOCAPS_WORKERS", "1")
        stages(folder, "scan", "raw", "enhance", "features")
    return folder


@pytest.fixture
def work(unbroken, tmp_path):
    folder = shutil.copytree(unbroken, tmp_path / "work")
    shutil.rmtree(folder / "data/stores/enhanced.zarr")
    shutil.rmtree(folder / "data/.work/rows")
    return folder


def part_way(work, env):
    process = spawn(work, *ENHANCE, env=env)
    wait_for(lambda: len(list(work.glob(BATCHES))) >= 2, process)
    return process


def interrupt(work, how):
    process = part_way(work, {"HISTOCAPS_WORKERS": "2"})
    process.send_signal(how)
    output = process.communicate(timeout=60)[0]  # This also waits for any process left behind.
    assert process.returncode
    assert "Traceback" not in output
    assert not (work / "data/stores/enhanced.zarr").exists()


def same_stores(one, other):
    return contents(one / "data/stores") == contents(other / "data/stores")


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_stage_resumes_to_the_same_bytes(work, unbroken, how):
    interrupt(work, how)
    min(work.glob(BATCHES)).write_bytes(b"torn")
    assert "tiles were transformed before" in stages(work, "enhance")
    assert same_stores(work, unbroken)


def test_work_from_other_parameters_is_not_reused(work, unbroken):
    set_params(work, {"enhance.gamma": 1.5})
    interrupt(work, signal.SIGKILL)
    set_params(work, {"enhance.gamma": 2})
    assert "transformed before" not in stages(work, "enhance")
    assert same_stores(work, unbroken)


def test_a_disk_that_takes_no_more_gives_advice_and_loses_nothing(work, unbroken):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    assert "Free some space" in shell(work, *ENHANCE, preexec_fn=limit, fails=True)
    stages(work, "enhance")
    assert same_stores(work, unbroken)


def test_a_second_run_is_turned_away(work, unbroken):
    first = part_way(work, ONE)
    first.send_signal(signal.SIGSTOP)
    try:
        assert "another run" in run(work, "pipeline", "enhance", fails=True)
    finally:
        first.send_signal(signal.SIGCONT)
    first.communicate(timeout=60)
    assert same_stores(work, unbroken)


def test_four_workers_give_the_same_bytes(work, unbroken, monkeypatch):
    monkeypatch.setenv("HISTOCAPS_WORKERS", "4")
    stages(work, "raw", "enhance", "features")
    assert same_stores(work, unbroken)


def test_a_cluster_gives_the_same_bytes_though_a_worker_is_killed(work, unbroken, monkeypatch):
    with cluster(work) as (address, add_worker):
        doomed = add_worker(threads=1)
        client = part_way(work, {"HISTOCAPS_SCHEDULER": address})
        doomed.kill()
        while "has no workers" not in client.stdout.readline():
            assert client.poll() is None
        add_worker(threads=2)
        output = client.communicate(timeout=180)[0]
        assert client.returncode == 0, output
        monkeypatch.setenv("HISTOCAPS_SCHEDULER", address)
        assert address in stages(work, "raw", "features")
    assert same_stores(work, unbroken)
