"""How kernels are compiled.

Kernels spell their constants as `float32(...)`, because one Python float would widen a whole
loop to float64. They loop over one-dimensional rows from index 0, the form that LLVM vectorises.
"""

import hashlib
import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    # All of fastmath but reassociation, which would undo the differences that keep flat areas flat.
    "fastmath": {"nnan", "ninf", "nsz", "contract"},
}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    # Numba notices edits to the kernel's own file only, and not to code inlined from another.
    # It names cache files after the function, so a digest in the name covers the rest.
    function.__qualname__ += "_" + source_digest(Path(inspect.getfile(function)).parent)
    return cast(Function, cached(numba.njit(**OPTIONS)(function)))


def cached(compiled: Any) -> Any:
    """Keep a Numba function's machine code on disk, unless no folder can be written to."""
    with suppress(RuntimeError):
        compiled.enable_caching()
    return compiled


def inline(function: Function) -> Function:
    """Compile a function that only kernels call, into their loops."""
    return cast(Function, numba.njit(forceinline=True, **OPTIONS)(function))


@cache
def source_digest(folder: Path) -> str:
    """Hash what a kernel in `folder` can inline: the modules beside it and the shared ones."""
    paths = sorted({*folder.glob("*.py"), *Path(__file__).parent.glob("*.py")})
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()[:12]
