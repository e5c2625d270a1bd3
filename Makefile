ifeq ($(OS),Windows_NT)
PYTHON ?= python
BIN := .venv/Scripts
else
PYTHON ?= python3
BIN := .venv/bin
endif

.PHONY: demo lab test

demo: .venv/installed
	$(BIN)/carstudy run --jobs 2
	@echo "Open the report:"
	@$(BIN)/carstudy report

lab: .venv/installed
	$(BIN)/carstudy lab

test: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/installed: requirements.txt pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-for-tests: requirements.txt pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/pip install -q -e ".[test]"
	touch $@ .venv/installed
