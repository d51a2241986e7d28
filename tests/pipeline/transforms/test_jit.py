import subprocess
import sys
from pathlib import Path

import pipeline

HELPER = """
from pipeline.transforms.jit import inline

@inline
def constant():
    return {}
"""
CALLER = """
from helper import constant
from pipeline.transforms.jit import kernel

@kernel
def call():
    return constant()
"""


def test_editing_an_inlined_file_recompiles_the_kernel(tmp_path):
    def run():
        code = (
            f"import sys; sys.path.append({str(tmp_path)!r}); from caller import call;"
            "print(call(), len(call.stats.cache_hits))"
        )
        root = Path(pipeline.__file__).parents[1]
        return subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True).split()

    (tmp_path / "caller.py").write_text(CALLER)
    (tmp_path / "helper.py").write_text(HELPER.format(1))
    assert run() == ["1", "0"]
    assert run() == ["1", "1"]
    (tmp_path / "helper.py").write_text(HELPER.format(22))
    assert run() == ["22", "0"]
