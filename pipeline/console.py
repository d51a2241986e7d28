"""What commands show: messages, progress bars, and errors without a traceback."""

import errno
import sys
from typing import Any

import click

from histocaps.pipeline.errors import InputError


def say(message: str) -> None:
    click.echo(message, err=True)


def progress(what: str, total: int, done: int = 0, unit: str = "tile") -> Any:
    """A tqdm bar with the time left, for a `with` block. In a log file it updates seldom."""
    from tqdm import tqdm

    class Bar(tqdm):
        def __del__(self) -> None:
            """tqdm's own prints a traceback if Ctrl-C came while the bar was being made."""

    pause = 0.2 if sys.stderr.isatty() else 15
    return Bar(
        desc=what, total=total, initial=done, unit=unit, mininterval=pause, smoothing=0, delay=0.5
    )


class Commands(click.Group):
    """A Click group that turns the user's and the machine's faults into one message."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise click.ClickException(str(error)) from error
        except MemoryError as error:
            advice = "Set a smaller data.size, or fewer HISTOCAPS_WORKERS; finished work is kept."
            raise click.ClickException(f"the memory ran out. {advice}") from error
        except BrokenPipeError:
            raise
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                advice = "Free some space and run again; finished work is kept."
                raise click.ClickException(f"{error.strerror}. {advice}") from error
            raise click.ClickException(str(error)) from error
