PYTHON ?= python3
BIN := .venv/bin
# The tests run on the same versions as the image.
INSTALL := $(BIN)/pip install -q -c docker/constraints.txt
TORCH := $(shell grep -o 'torch==[0-9.]*' pyproject.toml)
TORCH_CPU_INDEX ?= https://download.pytorch.org/whl/cpu
HAS_GPU := $(shell nvidia-smi -L >/dev/null 2>&1 && echo yes)
ifdef HAS_GPU
EXTRAS := dev,ray
else
EXTRAS := dev,ray,interpreter
endif

.PHONY: setup compiled serve test lint check-kernels bench bench-gpu bench-serving bench-training bench-learning bench-survival

setup: .venv/ready

# On Linux, pip's default torch brings gigabytes of CUDA. With no GPU, install the CPU build first:
# from pip's own sources if they have one, otherwise from PyTorch's.
.venv/ready: pyproject.toml docker/constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Needs Python 3.11 or newer. Name one: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
ifeq ($(shell uname)-$(HAS_GPU),Linux-)
	$(INSTALL) '$(TORCH)+cpu' 2>/dev/null \
		|| $(INSTALL) '$(TORCH)+cpu' --extra-index-url $(TORCH_CPU_INDEX)
endif
	$(INSTALL) -e '.[$(EXTRAS)]'
	touch $@

serve: setup
	$(BIN)/same serve

compiled: setup
	$(BIN)/python tests/compile_kernels.py

# Two test processes share the cores, so idle threads must sleep rather than spin.
test: compiled
	OMP_WAIT_POLICY=passive $(BIN)/pytest -n 2

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

check-kernels: setup
	$(BIN)/pytest tests/kernels tests/engine

bench-gpu: setup
	$(BIN)/python -m benchmarks.gpu $(ARGS)

# The benchmarks start servers as the tests do. docs/benchmarks.md gives each one's ARGS.
BENCH := PYTHONPATH=tests $(BIN)/python -m benchmarks

bench: setup
	$(BENCH).peer $(ARGS)

bench-serving: setup
	$(BENCH).latency $(ARGS)
	$(BENCH).routing $(ARGS)
	$(BENCH).wide $(ARGS)

bench-training: setup
	$(BIN)/python -m benchmarks.training $(ARGS)

bench-learning: setup
	$(BENCH).main_job $(ARGS)

bench-survival: setup
	$(BENCH).crashes
	$(BENCH).soak
