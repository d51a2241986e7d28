"""What commands show."""

import gc
from unittest import mock

import pytest

from histocaps.pipeline.console import progress


def test_an_interrupt_while_a_bar_is_made_leaves_no_traceback():
    with mock.patch("sys.unraisablehook") as printed:
        with (
            mock.patch("tqdm.tqdm._get_free_pos", side_effect=KeyboardInterrupt),
            pytest.raises(KeyboardInterrupt),
        ):
            progress("epoch 1", 10)
        gc.collect()
    assert not printed.called
