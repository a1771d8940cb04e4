PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DATA ?= data
# Compiling every module of every package would be most of an install's time.
PIP := python -m pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE
NEWEST := build/newest
# The newest JAX needs a newer Python than the oldest that jaxsel supports.
NEWEST_PYTHON ?= 3.13
FLOORS := build/floors
MINIATURES := reproduce.slides reproduce.rpe accuracy prune duplicates measure jobs

.PHONY: install demo test floors newest lint notebooks quick docs speed accuracy scale clean

install: | $(BIN)/python
	$(BIN)/$(PIP) --editable ".[test,lint,docs,notebooks]"
	touch $(addprefix $(VENV)/.has-,test lint docs notebooks)

demo: $(VENV)/.has-sklearn
	$(BIN)/python -m jaxsel

# These run side by side, and on busy cores the threads of BLAS and OpenMP spin while they wait.
test floors quick newest notebooks: export OPENBLAS_NUM_THREADS ?= 1
test floors quick newest notebooks: export OMP_NUM_THREADS ?= 1

# The suite compiles with the least effort. A part of it runs again with the flags that users have.
test: $(VENV)/.has-test
	$(BIN)/python -m pytest -n 2 --dist loadgroup
	XLA_FLAGS= $(BIN)/python -m pytest -n 2 --dist loadgroup -q -p no:cacheprovider \
		tests/coverage/test_resolution.py tests/contract/test_transforms.py -k "test_resolution or test_result"

# The oldest Dask, narwhals and threadpoolctl that pyproject.toml allows, put ahead of .venv's own.
floors: $(VENV)/.has-test
	rm -rf $(FLOORS)
	$(BIN)/$(PIP) --no-deps --target $(FLOORS) $$($(BIN)/python .ci/floors.py)
	PYTHONPATH=$(CURDIR)/$(FLOORS) $(BIN)/python -m pytest -q -p no:cacheprovider --disable-warnings \
		tests/dask/test_dask.py tests/dask/test_rows.py tests/core/test_containers.py \
		tests/core/test_programs.py -k "not test_programs or thread"

newest: $(NEWEST)/bin/python
	$(NEWEST)/bin/$(PIP) --upgrade jax pandas pytest scikit-learn --editable .
	$< -m pytest -q -p no:cacheprovider README.md docs/large_pools.md jaxsel/_duplicates jaxsel/dpp jaxsel/design/_dcted.py \
		jaxsel/matching/_rpe.py jaxsel/_survey

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python .ci/private_imports.py

notebooks: $(VENV)/.has-notebooks
	$(BIN)/jupyter-execute notebooks/*.ipynb

# With the suite's flags, which compile fastest.
quick: $(VENV)/.has-test
	export XLA_FLAGS="$$($(BIN)/python -c 'import conftest; print(*conftest.QUICKEST)')" && \
	for name in $(MINIATURES); do $(BIN)/python -m benchmarks.$$name --quick || exit; done && \
	$(BIN)/python -m benchmarks.device --size 5000

docs: $(VENV)/.has-docs
	$(BIN)/mkdocs build

speed accuracy scale: $(VENV)/.has-benchmarks
	$(BIN)/python -m benchmarks.$@ --data $(DATA)

clean:
	rm -rf $(VENV) build

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(NEWEST)/bin/python:
	python$(NEWEST_PYTHON) -m venv $(NEWEST) || \
		micromamba create --quiet --yes --prefix $(CURDIR)/$(NEWEST) --channel conda-forge python=$(NEWEST_PYTHON) pip

# One stamp for each extra, so that a target installs only what it needs.
$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/$(PIP) --editable ".[$*]"
	touch $@
