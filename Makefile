PYTHON ?= python3
BIN := .venv/bin
# As pip does for a wheel. Where Python may not write bytecode by itself, every start would compile the sources again.
COMPILE := $(BIN)/python -m compileall -q workbench agents

.PHONY: run demo setup lint check test bench gpu-wheels gpu-visit gpu-check cuda-coverage

run: setup
	@$(BIN)/workbench run $(ARGS)

demo: setup
	@$(BIN)/workbench demo $(ARGS)

setup: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "workbench needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev,rl]'
	$(COMPILE)
	@touch $@

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A subset for use while working: the verdicts, the file formats and the screens.
check: setup
	$(BIN)/ruff check .
	$(COMPILE)
	$(BIN)/pytest --numprocesses 2 --dist worksteal -k 'not seeds' \
		tests/analysis tests/protocol tests/reports tests/state tests/suite tests/recording/test_formats.py \
		tests/importers/test_dumps.py tests/session/test_columnar.py tests/tui/test_snapshots.py tests/cli/test_health.py

test: lint
	$(COMPILE)
	$(BIN)/pytest --numprocesses 2 --dist worksteal

bench: setup
	$(COMPILE)
	$(BIN)/python -m benchmarks $(ARGS)

# For a GPU host with no network: run this elsewhere, and copy the tree there with its .gpu-wheels folder.
HOST_PYTHON ?= 3.12
HOST_MACHINE ?= x86_64
gpu-wheels:
	$(CHECK_PYTHON) -m tests.gpu.wheels --python $(HOST_PYTHON) --machine $(HOST_MACHINE) $(MORE)

# It installs nothing. It uses .venv where `make setup` has made one, and otherwise the host's own Python and torch.
CHECK_PYTHON ?= $(if $(wildcard .venv/.installed),$(BIN)/python,$(PYTHON))
OUT ?= gpu-check
gpu-visit:
	$(CHECK_PYTHON) -m tests.gpu.visit --out $(OUT)/visit.zip $(ARGS)

gpu-check:
	$(CHECK_PYTHON) -m tests.gpu --out $(OUT) $(PARTS)

cuda-coverage: setup
	$(BIN)/python -m tests.fake_cuda.never_run
