"""Says what makes a result: a stage's settings, and the code that the stage really imports.

DVC reruns a stage when its stamp changes. The same stamp guards unfinished work against other
code, turns away a Dask worker that has other code, and is recorded in a model.
"""

import ast
import threading
from functools import cache
from pathlib import Path
from typing import Any

from histocaps.pipeline.files import checksum
from histocaps.pipeline.settings import Settings

PREFIX = "histocaps."
ROOT = Path(__file__).parent.parent  # Holds pipeline/ and train/, in a checkout and in a wheel.

_parsing = threading.Lock()  # Python 3.11's parser can fail when two threads are in it.


def _file(module: str) -> Path | None:
    base = ROOT.joinpath(*module.split(".")[1:])
    candidates = (base / "__init__.py", base.with_suffix(".py"))
    return next(filter(Path.is_file, candidates), None)


@cache
def _read(module: str) -> tuple[dict[str, str], list[str]]:
    """The checksums of a module's files, and the modules that it imports, in functions too.

    A template of the same name, such as page.html beside page.py, counts as part of the module.
    """
    if not module.startswith(PREFIX) or not (file := _file(module)):
        return {}, []
    imported = [module.rpartition(".")[0]]
    with _parsing:
        tree = ast.parse(file.read_bytes())
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imported += [each.name for each in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = (
                ("histocaps", *file.relative_to(ROOT).parts)[: -node.level] if node.level else ()
            )
            base = ".".join(filter(None, (*package, node.module)))
            imported += [base, *(f"{base}.{each.name}" for each in node.names)]
    checksums = {
        each.relative_to(ROOT).as_posix(): checksum(each.read_bytes().replace(b"\r\n", b"\n"))
        for each in (file, file.with_suffix(".html"))
        if each.exists()
    }
    return checksums, imported


def stamp(module: str, *arguments: object) -> dict[str, Any]:
    """The stamp of a call into `module`. An argument's class brings in its own code too."""
    pending, seen = [module], set()
    code: dict[str, str] = {}

    def plain(value: object) -> object:
        if isinstance(value, dict):
            return {key: plain(each) for key, each in value.items()}
        if isinstance(value, Settings):
            pending.append(type(value).__module__)
            return value.identity()
        return value

    settings = list(map(plain, arguments))
    while pending:
        if (name := pending.pop()) not in seen:
            seen.add(name)
            checksums, imported = _read(name)
            code |= checksums
            pending += imported
    return {"settings": settings, "code": dict(sorted(code.items()))}
