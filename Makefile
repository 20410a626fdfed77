PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
# One thread for each test process is faster than several threads for one.
PYTEST := -m pytest -q -n 2 --dist loadfile

.PHONY: demo test lint wheel gpu windows arm lowest

demo: .venv/installed-demo
	$(BIN)/transom demo

test: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/python $(PYTEST)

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

windows: .venv/installed-dev
	$(BIN)/python -m tests.platforms.exchange write build/from-linux
	tools/windows.sh -m tests.platforms.exchange check build/from-linux
	tools/windows.sh -m tests.platforms.exchange write build/from-windows
	$(BIN)/python -m tests.platforms.exchange check build/from-windows
	OMP_NUM_THREADS=1 tools/windows.sh $(PYTEST) -rs

arm: .venv/installed-dev
	OMP_NUM_THREADS=1 tools/arm.sh $(PYTEST) -rs tests/fast/test_kernels.py tests/fast/test_attention.py \
		tests/platforms/test_precisions.py

lowest: .venv-lowest/installed
	OMP_NUM_THREADS=1 .venv-lowest/bin/python $(PYTEST)

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/installed-demo: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/pip install -e .
	touch $@

.venv/installed-dev: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/pip install -e '.[dev]'
	touch $@ .venv/installed-demo

.venv-lowest/installed: pyproject.toml
	$(PYTHON) -m venv .venv-lowest
	.venv-lowest/bin/pip install uv
	.venv-lowest/bin/uv pip install --python .venv-lowest --resolution lowest-direct --upgrade -e '.[dev]'
	touch $@
