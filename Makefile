# Any Python that can create a virtual environment for uv. uv then finds, or downloads, the one in
# .python-version for .venv.
PYTHON ?= python3
# PyTorch's build, such as cpu or cu130. By default PyPI's, which on Linux brings 3 GB of CUDA.
TORCH ?=
BIN := .venv/bin
UV := .uv/bin/uv
INSTALL := $(UV) pip install --quiet --python .venv --only-binary :all: -c constraints.txt
INPUTS := pyproject.toml constraints.txt .venv/pyvenv.cfg $(TORCH:%=.venv/torch-%)

.PHONY: demo test lint bench
.PRECIOUS: .venv/torch-%

demo: .venv/ready
	$(BIN)/perceptra study convex-1d --out runs/demo --wandb false

test: .venv/ready-dev
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/ready-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/ready-bench
	$(BIN)/python benchmarks/training.py

$(UV): constraints.txt
	$(PYTHON) -m venv .uv
	.uv/bin/python -m pip install --quiet --only-binary :all: -c constraints.txt uv
	touch $@

.venv/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --quiet --clear .venv

.venv/torch-%: constraints.txt .venv/pyvenv.cfg | $(UV)
	$(INSTALL) --torch-backend $* --reinstall-package torch torch
	rm -f .venv/torch-*
	touch $@

.venv/ready: $(INPUTS) | $(UV)
	$(INSTALL) -e .
	touch $@

.venv/ready-%: $(INPUTS) | $(UV)
	$(INSTALL) -e '.[$*]'
	touch $@
