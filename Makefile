# Needs only Python and pip: uv supplies the interpreter that .python-version names.
PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin

# The tests start many processes, and each would compile its libraries again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install setup demo test lint

install: $(UV)
	$(UV) tool install --compile-bytecode --python $$(cat .python-version) --reinstall-package ftool .

setup: .venv/.ready

demo: setup
	rm -rf demo
	$(BIN)/ftool models fetch
	$(BIN)/python examples/demo.py demo

test: setup
	$(BIN)/pytest

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Run from /, because pyenv would read .python-version here and look for that Python.
$(UV):
	cd / && $(PYTHON) -m pip install --quiet --disable-pip-version-check --target "$(CURDIR)/.tools" uv

.venv/.ready: pyproject.toml .python-version | $(UV)
	$(UV) venv --quiet --allow-existing .venv
	$(UV) pip install --python .venv --editable . --group dev
	touch $@
