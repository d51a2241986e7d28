"""The one exception that users are meant to see, and help in wording it."""

from collections.abc import Iterable


class InputError(Exception):
    """Something that the user can put right. Commands print it without a traceback."""


def printable(text: str) -> str:
    """`text`, with control characters escaped so that a name cannot drive the terminal."""
    return text if text.isprintable() else ascii(text)


def listing(items: Iterable[str], most: int | None = 20) -> str:
    """Indented lines to append to a message, cut off after `most`."""
    lines = [printable(item) for item in items]
    if most is not None and len(lines) > most:
        lines[most:] = [f"... and {len(lines) - most} more"]
    return "".join(f"\n  {line}" for line in lines)
