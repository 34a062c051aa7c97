# onert has wheels for CPython 3.10 to 3.12 only.
PYTHON ?= $(shell for p in python3.12 python3.11 python3.10 python3; do $$p -c "import ensurepip" 2>/dev/null && echo $$p && break; done)
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

.PHONY: demo test sweeps fuzz proofs lint docs notebooks

demo: .venv/.demo
	mkdir -p build
	$(BIN)/python docs/examples/demo_model.py build/demo.onnx
	$(BIN)/nom optimize build/demo.onnx -o build/demo.circle --verify
	$(BIN)/nom run build/demo.circle

test: .venv/.dev
	$(PYTEST) -m "not sweep"

sweeps: .venv/.dev
	$(PYTEST) -m sweep

# The log keeps the results, so a run that was stopped goes on where it was. Delete it to start afresh.
# glibc's checking allocator turns a kernel's write past its tensor into a crash.
SEEDS ?= 0:20000
fuzz: .venv/.dev
	mkdir -p build
	LD_PRELOAD=libc_malloc_debug.so.0 MALLOC_CHECK_=3 $(BIN)/python tests/fuzz --seeds $(SEEDS) --jobs 2 --log build/fuzz.tsv --shrink --keep build/fuzz

# PROVE=--changed tries only the rules that have changed since they were last tried.
proofs: .venv/.dev
	$(BIN)/python docs/prove.py $(PROVE)
	$(BIN)/python docs/generate.py

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.dev
	$(BIN)/python docs/generate.py
	$(BIN)/python docs/api.py

notebooks: .venv/.dev
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python docs/notebooks/store.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.demo: setup.cfg | $(BIN)/python
	$(PIP) -e ".[onert,onnxruntime]"
	touch $@

.venv/.dev: setup.cfg | $(BIN)/python
	$(PIP) -e ".[dev]"
	touch $@
