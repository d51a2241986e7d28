PYTHON ?= python3
# Stage commands call `python`, so the environment must come first on the path.
RUN := PATH="$(CURDIR)/.venv/bin:$$PATH"
PYTHONS := 3.11 3.12 3.13 3.14
PLATFORMS := x86_64-manylinux_2_28 x86_64-pc-windows-msvc aarch64-apple-darwin
EXTRAS := backbone dev gpu jax onnx slides

.PHONY: repro check test lint lock

repro: .venv/installed
	$(RUN) dvc repro

check: lint
	$(RUN) python -m pytest -n 2 --dist loadfile -m "not slow"

test: .venv/tools-installed
	$(RUN) python -m pytest -n 2 --dist loadfile

# mypy reads the source through links that lay it out as it lies in a wheel.
lint: .venv/tools-installed
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	rm -rf build/typed && mkdir -p build/typed/histocaps
	ln -s "$(CURDIR)"/histocaps/*.py "$(CURDIR)/pipeline" "$(CURDIR)/train" build/typed/histocaps
	cd build/typed && ln -s ../../benchmarks . && $(RUN) mypy --config-file ../../pyproject.toml

.venv/installed: setup.cfg constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(RUN) python -m pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/tools-installed: .venv/installed
	$(RUN) python -m pip install --quiet --constraint constraints.txt --editable '.[backbone,dev,onnx,slides]'
	touch $@

# Renews the pins after a change to the requirements in setup.cfg. It then checks that they have
# wheels for every Python, platform and extra, and that the lower bounds can be met together.
# h5py is left to TensorFlow, whose wheels for different Pythons need different releases of it.
# One of DVC's dependencies is pure Python, and is published without a wheel.
RESOLVE := $(RUN) MACOSX_DEPLOYMENT_TARGET=14.0 uv pip compile setup.cfg --quiet --no-header --no-annotate
WHEELS := --only-binary :all: --no-binary antlr4-python3-runtime
lock:
	$(RESOLVE) $(patsubst %,--extra %,$(filter-out gpu,$(EXTRAS))) --universal --python-version 3.11 --no-emit-package h5py --output-file constraints.txt
	for python in $(PYTHONS); do for platform in $(PLATFORMS); do for extra in $(EXTRAS); do \
	  echo "Python $$python on $$platform, with $$extra"; \
	  $(RESOLVE) $(WHEELS) --constraint constraints.txt --extra $$extra \
	    --python-version $$python --python-platform $$platform > /dev/null || exit 1; \
	done; done; done
	$(RESOLVE) $(WHEELS) --extra backbone --extra onnx --extra slides --resolution lowest-direct --python-version 3.11 > /dev/null
