PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint bench translations package pretrained ports windows

run: .venv/has-sash
	$(BIN)/sash demo

test: .venv/has-test
	$(BIN)/python -m compileall -q src  # Many tests start a Python of their own.
	$(BIN)/pytest -q -n auto --dist worksteal

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-sash
	$(BIN)/python -m benchmarks $(or $(ARGS),pooling)

translations: .venv/has-test
	$(BIN)/python -m tests.translating $(or $(ARGS),torch)

pretrained: .venv/has-models
	$(BIN)/python -m tests.pretrained $(ARGS)

ports: .venv/has-models
	$(BIN)/python -m tests.ports $(ARGS)

windows: .venv/has-test
	$(BIN)/python -m tests.wine $(ARGS)

package: .venv/has-package
	$(BIN)/python -m tests.package $(ARGS)

.venv/has-sash: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/has-%: .venv/has-sash
	$(BIN)/pip install -q -e '.[$*]'
	touch $@
