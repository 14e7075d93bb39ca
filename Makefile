PYTHON ?= python3
BIN := .venv/bin
SOURCE := app oracles proxy replay
INSTALL := $(BIN)/python -m pip install --quiet --editable '.[models,browser,ner,otel,postgres,dev]'

.PHONY: demo test test-fast agents lint bench generated constraints clean

demo: .venv/.installed
	$(BIN)/calltape demo

test: .venv/.installed
	$(BIN)/pytest -n auto --dist loadfile $(ARGS)

# Real clients and frameworks, offline. `make agents ARGS='-k codex'` runs one.
agents: .venv/.installed
	$(BIN)/python -m tests.agents $(ARGS)

# The tests that run in process.
test-fast: .venv/.installed
	$(BIN)/pytest -n auto --dist loadfile -m "not slow" $(ARGS)

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# `make bench ARGS=speed` runs one part.
bench: .venv/.installed
	$(BIN)/python -m compileall -q $(SOURCE)
	$(BIN)/python -m tests.bench $(ARGS)

# The JSON Schemas in config/, and docs/commands.md.
generated: .venv/.installed
	$(BIN)/python -m tests.generated

constraints: .venv/.installed
	$(BIN)/python -m pip freeze --exclude-editable > constraints.txt

clean:
	rm -rf .venv .cache

# Some pinned releases have no wheel for Intel Macs or macOS 14, and building them needs Rust and C++ libraries.
.venv/.installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "calltape needs Python 3.11 or later. Try: make PYTHON=python3.13")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALL) --only-binary :all: --constraint constraints.txt || { \
		echo "The pins in constraints.txt could not be installed. Using the newest releases with wheels for this system."; \
		$(INSTALL) --prefer-binary; }
	$(BIN)/python -m compileall -q $(SOURCE)
	touch $@
