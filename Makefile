PYTHON ?= python3
# Stage commands call `python`, so the environment must come first on the path.
RUN := PATH="$(CURDIR)/.venv/bin:$$PATH"

.PHONY: repro test lint lock

repro: .venv/installed
	$(RUN) dvc repro

test: .venv/tools-installed
	$(RUN) python -m pytest -n 2 --dist loadfile

lint: .venv/tools-installed
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy

.venv/installed: setup.cfg constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(RUN) python -m pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/tools-installed: .venv/installed
	$(RUN) python -m pip install --quiet --constraint constraints.txt --editable '.[backbone,dev]'
	touch $@

# Needs uv. Run it after a change to the requirements in setup.cfg.
lock:
	uv pip compile setup.cfg --extra backbone --extra dev --universal --python-version 3.11 --no-header --no-annotate --quiet --output-file constraints.txt
