"""One module per kind of DVC stage. Each has `run`, which loads, calls and saves."""
