# Each target makes its own environment in .venv, so Python 3.11 or later and make are all that is needed.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs bench gpu

demo: .venv/installed
	$(BIN)/covtide demo

test: .venv/installed-dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual and the API reference, as a site in out/site.
docs: .venv/installed-docs
	rm -rf out/site
	$(BIN)/sphinx-build --quiet --fail-on-warning --jobs auto --conf-dir docs . out/site
	cp out/site/README.html out/site/index.html

# For example: make bench ONLY="solver accuracy.glasso"
bench: .venv/installed-dev
	$(BIN)/python -m benchmarks $(ONLY)

# The tests and the benchmarks that need an NVIDIA GPU.
gpu: .venv/installed-cuda
	$(BIN)/pytest -m gpu
	$(BIN)/python -m benchmarks gpu gpu_solver

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

.venv/installed-docs: .venv/installed
	$(BIN)/pip install --quiet --editable ".[docs]"
	touch $@

.venv/installed-cuda: .venv/installed-dev
	$(BIN)/pip install --quiet --editable ".[cuda]"
	touch $@
