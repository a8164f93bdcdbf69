PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OLDEST := .venv-oldest
# Or every process that a test starts would compile the source again.
unexport PYTHONDONTWRITEBYTECODE
INSTALL := pip install --quiet --disable-pip-version-check --no-compile
# Three processes keep two cores busy, since many tests wait.
PYTEST := pytest -n 3 --dist worksteal

# Slow tests that are about a runtime, a provider or a peer, and not about the database. One database is enough for each.
ON_POSTGRES_ONLY := $(wildcard tests/engine/calls/test_mcp*.py) \
	$(patsubst %,tests/engine/advance/test_%.py,context endings providers runtime_faults same_request) \
	$(patsubst %,tests/engine/watch/test_%.py,changes_nothing deaths old_clis trouble)
ON_SQLITE_ONLY := $(wildcard tests/engine/remote/test_real_*.py)
# These take a safeguard out, to show that the checks can fail. They too run on SQLite only.
SAFEGUARD_TESTS := tests/engine/test_promises.py::test_the_machine_notices

LEAN_ON_LIBRARIES := tests/engine/calls/test_user_code.py tests/engine/calls/test_callables.py tests/engine/advance/test_streaming.py \
	tests/engine/db/test_borrowing.py tests/engine/db/test_compiled.py \
	tests/site/test_distributed.py::test_the_whole_story_with_a_separate_worker \
	tests/site/test_streams.py::test_an_open_stream_holds_no_thread_and_no_connection \
	tests/site/test_web_server.py::test_one_signal_stops_it_with_a_stream_open \
	tests/site/test_deploys.py::test_on_sigterm_a_worker_hands_back_a_turn_whose_model_is_slow \
	tests/site/test_browser.py::test_the_console_and_the_api_reference_work_under_a_strict_csp

.PHONY: demo quick test test-versions test-oldest check guards chaos bench live openapi screenshots release-database

demo: $(VENV)/.app  ## Serve the demo. FLAGS="--port 8001" picks another port.
	@$(BIN)/layover demo $(FLAGS)

quick: check  ## The checks, and the tests that need no runtime, browser or server.
	$(BIN)/$(PYTEST) --quick $(FLAGS)

test: $(VENV)/.dev  ## Every test: on SQLite, on PostgreSQL, or on both.
	@sh tests/install-programs.sh
	$(BIN)/$(PYTEST) $(ON_POSTGRES_ONLY:%=--ignore %) $(FLAGS)
	$(BIN)/$(PYTEST) --postgres tests/engine tests/api tests/admin tests/scale $(ON_SQLITE_ONLY:%=--ignore %) \
		--deselect $(SAFEGUARD_TESTS) $(FLAGS)

test-versions: $(VENV)/.dev  ## The tests whose result depends on the version of Python or Django.
	@sh tests/install-programs.sh
	$(BIN)/$(PYTEST) --quick $(FLAGS)
	$(BIN)/$(PYTEST) --postgres $(FLAGS) $(LEAN_ON_LIBRARIES) tests/engine/calls/test_sdk_tools.py tests/bridge/test_runtime.py \
		tests/engine/stream/test_following.py tests/engine/db tests/engine/test_costs.py \
		tests/admin/test_pages.py tests/admin/test_search.py tests/admin/test_overview.py tests/api/test_callback.py tests/api/test_lists.py \
		tests/upgrade/test_released_database.py::test_every_turn_that_release_1_parked_is_finished_after_the_upgrade \
		tests/site/test_install.py::test_the_wheel_serves_the_demo_and_the_quickstart \
		tests/site/test_browser.py::test_find_deny_prompt_and_cancel

test-oldest: $(OLDEST)/.dev  ## The tests that lean on the dependencies, with the oldest that pyproject.toml allows.
	@sh tests/install-programs.sh
	$(OLDEST)/bin/$(PYTEST) --quick $(FLAGS)
	$(OLDEST)/bin/$(PYTEST) --postgres $(FLAGS) $(LEAN_ON_LIBRARIES) tests/engine/worker/test_locked_rows.py

check: $(VENV)/.dev  ## Style, types, import rules and migrations.
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	DJANGO_SETTINGS_MODULE=tests.settings $(BIN)/layover makemigrations --check --dry-run

guards: $(VENV)/.dev  ## Each lock taken out in turn, to see its test fail. FLAGS=fence picks by name.
	@sh tests/install-programs.sh
	$(BIN)/python -m tests.guards $(FLAGS)

chaos: $(VENV)/.dev  ## 1,000 turns under 100 faults. FLAGS="--turns 100 --faults 10" is shorter.
	@sh tests/install-programs.sh
	$(BIN)/python -m tests.chaos $(FLAGS)

bench: $(VENV)/.bench  ## Layover beside its peers, in about 45 minutes. FLAGS="--only intake" runs one part.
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
	@$(BIN)/$(INSTALL) --editable .
	@touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	@echo "Installing Layover and its development tools into $(VENV)"
	@$(BIN)/$(INSTALL) --editable ".[dev]"
	@touch $@ $(VENV)/.app

$(OLDEST)/.dev: pyproject.toml
	@echo "Installing Layover and its oldest dependencies into $(OLDEST)"
	@$(PYTHON) -m venv --clear $(OLDEST)
	@$(OLDEST)/bin/python tests/oldest.py > $(OLDEST)/constraints.txt
	@$(OLDEST)/bin/$(INSTALL) --constraint $(OLDEST)/constraints.txt --editable ".[test]"
	@touch $@

$(VENV)/.bench: $(VENV)/.dev
	@echo "Installing the peers into $(VENV)"
	@$(BIN)/$(INSTALL) --editable ".[bench]"
	@touch $@

$(VENV)/.live: $(VENV)/.app
	@$(BIN)/$(INSTALL) --editable ".[live]"
	@touch $@
