PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin

SERVICES := test-slurm test-sge test-s3 test-hosts test-nfs test-homes

.PHONY: $(SERVICES) demo docs test test-all lint test-gpu faults coverage

demo: $(VENV)/.installed
	$(BIN)/dfm demo

docs: $(VENV)/.docs-installed
	$(BIN)/python docs/pictures.py
	$(BIN)/python -m sphinx --quiet --fail-on-warning --fresh-env docs build/manual
	@echo "Open build/manual/index.html"

# Tests on real faces run where DFM_DATA names their folder: see docs/development.md.
# Tests often wait for other processes, so three workers keep two cores busy.
test: CHOSEN := -m "not slow"
test test-all: $(VENV)/.dev-installed
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 3 --dist worksteal $(CHOSEN)

# Each of these starts and stops its own services: see docs/development.md.
$(SERVICES): test-%: $(VENV)/.dev-installed
	$(BIN)/python -m pytest tests/real_$*.py

test-gpu: $(VENV)/.dev-installed
	$(BIN)/python -m pip install --quiet --editable '.[cuda]'
	DFM_NEEDS_GPU=1 $(BIN)/python -m pytest tests/cuda/test_cuda.py
	$(BIN)/python benchmarks/gpu.py

faults: $(VENV)/.dev-installed
	$(BIN)/python tests/campaign.py

coverage: $(VENV)/.dev-installed
	OPENBLAS_NUM_THREADS=1 $(BIN)/python tests/analysis/coverage_simulation.py

lint: $(VENV)/.dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.docs-installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[docs]'
	touch $@ $(VENV)/.installed

$(VENV)/.dev-installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/.installed
