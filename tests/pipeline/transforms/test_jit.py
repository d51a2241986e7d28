import subprocess
import sys

import pytest

from tests.support import ROOT

HELPER = """
from histocaps.pipeline.transforms.jit import inline

@inline
def constant():
    return {}
"""
CALLER = """
from helper import constant
from histocaps.pipeline.transforms.jit import kernel

@kernel
def call():
    return constant()
"""


@pytest.mark.slow
def test_editing_an_inlined_file_recompiles_the_kernel(tmp_path):
    def run():
        code = (
            f"import sys; sys.path.append({str(tmp_path)!r}); from caller import call;"
            "print(call(), len(call.stats.cache_hits))"
        )
        return subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()

    (tmp_path / "caller.py").write_text(CALLER)
    (tmp_path / "helper.py").write_text(HELPER.format(1))
    assert run() == ["1", "0"]
    assert run() == ["1", "1"]
    (tmp_path / "helper.py").write_text(HELPER.format(22))
    assert run() == ["22", "0"]
