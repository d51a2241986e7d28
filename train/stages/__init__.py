"""One module a DVC stage. Each has `run`, which loads, calls and saves."""
