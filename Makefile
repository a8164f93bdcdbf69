PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test check chaos bench live openapi screenshots release-database

demo: $(VENV)/.app  ## Serve the demo. FLAGS="--port 8001" picks another port.
	@$(BIN)/layover demo $(FLAGS)

test: $(VENV)/.dev  ## Every test on SQLite, then the engine's and the routes' on PostgreSQL.
	@sh tests/install-programs.sh
	$(BIN)/pytest -n 2 $(FLAGS)
	$(BIN)/pytest -n 2 --postgres tests/engine tests/api tests/admin tests/scale tests/remote/test_caller.py tests/remote/test_callee.py $(FLAGS)

check: $(VENV)/.dev  ## Style, types, import rules and migrations.
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	DJANGO_SETTINGS_MODULE=tests.settings $(BIN)/layover makemigrations --check --dry-run

chaos: $(VENV)/.dev  ## 1,000 turns under 100 faults. FLAGS="--turns 100 --faults 10" is shorter.
	@sh tests/install-programs.sh
	$(BIN)/python -m tests.chaos $(FLAGS)

bench: $(VENV)/.bench  ## Layover beside its peers, in about 19 minutes. FLAGS="--only intake" runs one part.
	@sh tests/install-programs.sh
	$(BIN)/python -m benchmarks $(FLAGS)

live: $(VENV)/.live  ## The README's refund on a real model. FLAGS=--help shows how to name your own.
	@$(BIN)/python -m tests.live $(FLAGS)

openapi: $(VENV)/.dev  ## The API's document, from its serializers.
	$(BIN)/python -m docs.openapi

screenshots: $(VENV)/.dev  ## The README's pictures, from the demo.
	$(BIN)/python -m docs.screenshots

release-database: $(VENV)/.dev  ## The upgrade test's database, written by the released commit.
	$(BIN)/python -m tests.upgrade

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.app: pyproject.toml | $(BIN)/python
	@echo "Installing Layover into $(VENV)"
	@$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	@echo "Installing Layover and its development tools into $(VENV)"
	@$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[dev]"
	@touch $@ $(VENV)/.app

$(VENV)/.bench: $(VENV)/.dev
	@echo "Installing the peers into $(VENV)"
	@$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[bench]"
	@touch $@

$(VENV)/.live: $(VENV)/.app
	@$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[live]"
	@touch $@
