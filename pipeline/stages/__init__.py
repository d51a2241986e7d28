"""One module a DVC stage. Each has `run(params)`, which loads, calls and saves."""
