PYTHON ?= python3
BIN := .venv/bin
comma := ,
CUDA := $(if $(shell nvidia-smi -L 2>/dev/null | grep '^GPU'),$(comma)cuda)
EXTRAS ?= test$(CUDA)
INSTALLED := .venv/installed-$(subst $(comma),-,$(EXTRAS))

.PHONY: run test lint

run: $(INSTALLED)
	$(BIN)/kerndyno tune scan

test: $(INSTALLED)
	$(BIN)/pytest

lint: $(INSTALLED)
	$(BIN)/pip install --quiet --constraint constraints.txt ruff mypy
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$(EXTRAS)]'
	touch $@
