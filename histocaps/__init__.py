"""Classify histopathology tiles. For research, not diagnosis."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

# In a wheel, pipeline/ and train/ lie in this folder. In a checkout they lie beside it.
if not os.path.isfile(os.path.join(__path__[0], "pipeline", "__init__.py")):
    __path__.append(os.path.dirname(__path__[0]))

from histocaps.pipeline.errors import InputError

if TYPE_CHECKING:
    from histocaps.classifier import Classifier, Prediction
    from histocaps.dataset import open_stores

__all__ = ["Classifier", "InputError", "Prediction", "open_stores"]
__version__ = "0.3.0"


def __getattr__(name: str) -> object:
    """Import the API on first use, so that the command starts without NumPy."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "dataset" if name == "open_stores" else "classifier"
    return getattr(import_module(f"histocaps.{module}"), name)
