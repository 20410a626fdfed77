PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint wheel gpu

demo: .venv/installed-demo
	$(BIN)/transom demo

test: .venv/installed-dev
	$(BIN)/pytest -q

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: .venv/installed-dev
	bash .ci/check-packaging

gpu: .venv/installed-dev
	$(BIN)/python -c "import sys, torch; torch.cuda.is_available() or sys.exit('no CUDA device was found')"
	$(BIN)/pytest -q -m gpu
	$(BIN)/python -m benchmarks.speed --only gpu

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed-demo: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -e '.[dev]'
	touch $@ .venv/installed-demo
