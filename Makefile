# Every target sets up what it needs. Only Python, git and make must be there.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python
# uv installs no bytecode. With this set, every process would compile TensorFlow's sources again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench fuzz

demo: .venv/test.stamp
	$(BIN)/python pipelines/digits.py out/demo

test: .venv/test.stamp
	$(BIN)/python -m pytest -q

lint: .venv/test.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# ONLY="pca serving" runs the benchmarks whose names hold one of the words.
bench: .venv/test.stamp .venv/bench.stamp
	$(BIN)/python -m benchmarks $(ONLY)

fuzz: .venv/test.stamp .venv/fuzz.stamp
	$(BIN)/python -m tests.fuzz.readers -max_total_time=120

include integration.mk

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/%.stamp: setup.py | $(BIN)/uv
	$(INSTALL) --editable ".[$*]"
	touch $@
