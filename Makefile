PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test bench docs

demo: .venv/installed
	@home=$$(mktemp -d) && trap 'rm -rf "$$home"' EXIT && export MEMORA_HOME="$$home" && \
	run() { printf '\n$$ memora %s\n' "$$1"; eval "$(BIN)/memora $$1"; } && \
	run 'import examples/memories.jsonl examples/cues.jsonl' && \
	run 'recall "add some debug output to the payment call"' && \
	run 'recall --command "git add -A && git push --force origin main"' && \
	run 'recall --file src/payments/charge.py' && \
	run 'recall "继续"' && \
	run 'trace "数据库迁移上线前要注意什么" 3'

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -n auto

bench: .venv/installed
	$(BIN)/python benchmarks/hook.py $(SESSIONS)
	$(BIN)/python benchmarks/speed.py $(ARGS)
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
