# Each target sets up what it needs in $(VENV), and again when the files that describe it change.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install

.PHONY: help demo test lint docs bench

help:
	@echo 'make demo   assign a built-in scene with each rule, and save a picture'
	@echo 'make test   run the tests, with the peers installed'
	@echo 'make lint   run ruff, mypy and import-linter'
	@echo 'make docs   build the manual into site/'
	@echo 'make bench  time the rules beside their peers; options go in ARGS="..."'

demo: $(VENV)/.package
	$(BIN)/detassign demo

test: $(VENV)/.development
	$(BIN)/pytest -n2 --dist worksteal

lint: $(VENV)/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports

docs: $(VENV)/.docs
	$(VENV)/docs/bin/zensical build --strict

bench: $(VENV)/.development
	$(BIN)/python -m benchmarks $(ARGS)

# pip comes last in a new environment, so a half-made one is made again.
$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# As constraints, dev.txt installs nothing, but picks the PyTorch that the tests will want.
$(VENV)/.package: pyproject.toml requirements/dev.txt | $(BIN)/pip
	$(INSTALL) --constraint requirements/dev.txt --editable .
	@touch $@

$(VENV)/.development: $(VENV)/.package requirements/dev.txt requirements/no-deps.txt
	$(INSTALL) --requirement requirements/dev.txt
	$(INSTALL) --no-deps --requirement requirements/no-deps.txt
	@touch $@

# An environment of its own: pixeltable-yolox registers a plug-in for mkdocstrings that it does not ship.
$(VENV)/.docs: requirements/docs.txt
	$(PYTHON) -m venv $(VENV)/docs
	$(VENV)/docs/bin/python -m pip install --requirement requirements/docs.txt
	@touch $@
