PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test bench docs

demo: .venv/installed
	@$(BIN)/python examples/demo.py

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -n auto

bench: .venv/installed
	$(BIN)/python benchmarks/hook.py $(CLONE) $(SESSIONS) $(if $(KEEP),--keep $(KEEP))
	$(BIN)/python benchmarks/speed.py $(ARGS) $(if $(KEEP),--keep $(KEEP))
	$(BIN)/python benchmarks/analytics.py

docs: .venv/installed
	$(BIN)/python docs/generate.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q --disable-pip-version-check -e .
	@touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q --disable-pip-version-check -e '.[dev]'
	@touch $@ .venv/installed
