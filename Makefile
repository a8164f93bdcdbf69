PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OLDEST := .venv-oldest
# Or every process that a test starts would compile the source again.
unexport PYTHONDONTWRITEBYTECODE
INSTALL := pip install --quiet --disable-pip-version-check --no-compile
# Four processes keep two cores busy, since many tests wait.
PYTEST_MODULE := pytest -n 4 --dist worksteal
PYTEST := python -m $(PYTEST_MODULE)
NEEDS := @sh tests/install-programs.sh
PROGRAMS := postgresql redis bubblewrap slirp4netns iptables git gcc
ON_POSTGRES := (postgres or both_databases)
NEED_NEWER_PYDANTIC := tests/makers tests/engine/calls/mcp

LEAN_ON_LIBRARIES := tests/engine/calls/test_user_code.py tests/engine/calls/test_callables.py tests/origins/copilot/test_streaming.py \
	tests/engine/db/test_connections.py \
	tests/site/test_distributed.py::test_the_whole_story_with_a_separate_worker \
	tests/site/test_streams.py::test_an_open_stream_holds_no_thread_and_no_connection \
	tests/site/test_web_server.py::test_one_signal_stops_it_with_a_stream_open \
	tests/site/test_deploys.py::test_on_sigterm_a_worker_hands_back_a_turn_whose_model_is_slow \
	tests/site/test_browser.py::test_the_console_and_the_api_reference_work_under_a_strict_csp

.PHONY: demo quick test test-ci test-full test-rest test-newest test-versions test-oldest coverage check guards chaos \
	bench live openapi screenshots release-database

demo: $(VENV)/.app  ## Serve the demo. FLAGS="--port 8001" picks another port.
	@$(BIN)/layover demo $(FLAGS)

quick: check  ## The checks, and the tests that need no runtime, browser or server.
	$(BIN)/$(PYTEST) --quick $(FLAGS)

test: $(VENV)/.dev  ## The first tier: every test without the mark `full`.
	$(NEEDS) $(PROGRAMS)
	$(BIN)/$(PYTEST) -m "not full" $(FLAGS)
	$(BIN)/$(PYTEST) --postgres -m "not full and $(ON_POSTGRES)" $(FLAGS)

test-ci: $(VENV)/.dev  ## What CI takes from the second tier: the upgrades, a browser test and an install.
	$(NEEDS) $(PROGRAMS) chromium
	$(BIN)/$(PYTEST) -m ci $(FLAGS)

test-full: test test-rest test-oldest test-newest guards  ## Both tiers.
	$(MAKE) bench FLAGS=--tiny

test-rest: $(VENV)/.dev  ## The tests with the mark `full`, and on PostgreSQL those that `test` ran only on SQLite.
	$(NEEDS) $(PROGRAMS) chromium pgbouncer systemd
	$(BIN)/$(PYTEST) -m full $(FLAGS)
	$(BIN)/$(PYTEST) --postgres -m "full or not $(ON_POSTGRES)" $(FLAGS) tests/engine tests/kinds tests/features \
		tests/origins tests/api tests/admin tests/scale \
		tests/upgrade/test_migrations.py --ignore-glob "*/test_real_*.py" -k "not test_the_machine_notices"

coverage: $(VENV)/.dev  ## Branch coverage of the first tier. TIERS="test test-rest" measures both.
	$(BIN)/coverage erase
	$(MAKE) $(or $(TIERS),test) PYTEST="coverage run -m $(PYTEST_MODULE)"
	$(BIN)/coverage combine --quiet
	$(BIN)/coverage report

test-newest:  ## The tests that depend on the version, on a newer Python with Django 6.
	$(MAKE) test-versions VENV=.venv-newer PYTHON="$$(sh tests/newer-python.sh)"
	.venv-newer/bin/python -c 'import django; assert django.VERSION >= (6,), django.VERSION'

test-versions: $(VENV)/.dev  ## The tests whose result depends on the version of Python or Django.
	$(NEEDS) $(PROGRAMS) chromium
	$(BIN)/$(PYTEST) --quick $(FLAGS)
	$(BIN)/$(PYTEST) --postgres $(FLAGS) $(LEAN_ON_LIBRARIES) tests/engine/calls/test_sdk_tools.py tests/bridge/test_runtime.py \
		tests/engine/streams/test_following.py tests/engine/db tests/engine/test_costs.py \
		tests/admin/test_pages.py tests/admin/test_search.py tests/admin/test_overview.py tests/api/test_callback.py tests/api/test_lists.py \
		tests/upgrade/test_release_1.py::test_every_turn_that_release_1_parked_is_finished_after_the_upgrade \
		tests/site/test_install.py::test_the_wheel_serves_the_demo_and_the_quickstart \
		tests/site/test_browser.py::test_find_deny_prompt_and_cancel

test-oldest: $(OLDEST)/.dev  ## The tests that lean on the dependencies, with the oldest that pyproject.toml allows.
	$(NEEDS) $(PROGRAMS) chromium
	$(OLDEST)/bin/$(PYTEST) --quick $(NEED_NEWER_PYDANTIC:%=--ignore %) $(FLAGS)
	$(OLDEST)/bin/$(PYTEST) --postgres $(FLAGS) $(LEAN_ON_LIBRARIES) tests/engine/worker/test_locked_rows.py

check: $(VENV)/.dev  ## Style, types, import rules and migrations.
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	DJANGO_SETTINGS_MODULE=tests.settings $(BIN)/layover makemigrations --check --dry-run

guards: $(VENV)/.dev  ## Each lock taken out in turn, to see its test fail. FLAGS=fence picks by a phrase of the name.
	$(NEEDS) $(PROGRAMS)
	$(BIN)/python -m tests.guards $(FLAGS)

chaos: $(VENV)/.dev  ## 1,000 turns under 100 faults. FLAGS="--turns 100 --faults 10" is shorter.
	$(NEEDS) $(PROGRAMS) pgbouncer
	$(BIN)/python -m tests.chaos $(FLAGS)

bench: $(VENV)/.bench  ## Layover beside its peers, in about an hour. FLAGS="--only intake" runs one part.
	$(NEEDS) $(PROGRAMS)
	$(BIN)/python -m benchmarks $(FLAGS)

live: $(VENV)/.live  ## The README's refund on a real model. FLAGS=--help shows how to name your own.
	@$(BIN)/python -m tests.live $(FLAGS)

openapi: $(VENV)/.dev  ## The API's document, from its serializers.
	$(BIN)/python -m docs.openapi

screenshots: $(VENV)/.dev  ## The README's pictures, from the demo.
	$(BIN)/python -m docs.screenshots

release-database: $(VENV)/.dev  ## Release 2's database, written afresh by its commit.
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
