.DEFAULT_GOAL := help
.PHONY: help run test test-all test-unit lint soak bench bench-million install constraints clean

# Any recent Python will do here: it only hosts uv, which finds or downloads the version in .python-version.
PYTHON ?= python3
VERSION := $(shell cat .python-version)
UV := .tools/bin/uv
BIN := .venv/bin
# Each worker runs its own stacks, and needs up to 5 GB.
TEST_WORKERS ?= 3
# The tests start hundreds of processes, each of which would compile the sources again.
unexport PYTHONDONTWRITEBYTECODE

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-14s %s\n", $$1, $$2}' Makefile

run: .venv/has-samples ## Start everything, index sample photos (or PHOTOS=directory) and show a search
	@exec $(BIN)/python -m demo

test: .venv/has-dev ## Lint, type-check, and test against real Redis, MongoDB and Chromium (ARGS go to pytest)
	@$(MAKE) --no-print-directory --jobs 2 lint test-all

test-all: .venv/has-dev ## Run the tests of `make test` without linting
	$(BIN)/pytest --numprocesses $(TEST_WORKERS) --dist loadgroup --no-loadscope-reorder $(ARGS)

test-unit: .venv/has-dev ## Run the tests that need no server process
	$(BIN)/pytest tests/unit --numprocesses logical $(ARGS)

lint: .venv/has-dev ## Check style, types and imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

soak: .venv/has-dev ## Run the long fault and load tests
	$(BIN)/pytest -m soak $(ARGS)

bench: .venv/has-bench ## Measure speed and memory on sample photos or PHOTOS=directory (ARGS=--help lists the options)
	$(BIN)/python -m benchmarks.speed $(ARGS)

bench-million: .venv/has-bench ## Build a million images from PHOTOS=directories in DATA=directory (35 GB), and search them
	for step in build peer measure; do $(BIN)/python -m benchmarks.million $$step $(DATA) $(PHOTOS) $(ARGS) || exit; done

install: .venv/has-dev ## Install the project and its development tools into .venv

constraints: | $(UV) ## Pin the libraries again (ARGS=--upgrade moves each to its latest release)
	$(UV) pip compile pyproject.toml --group dev --group bench --universal --python-version $(VERSION) \
		--no-annotate --custom-compile-command 'make constraints' --quiet --output-file constraints.txt $(ARGS)

clean: ## Remove the environments. Data directories and the download cache stay
	rm -rf .venv .tools .*_cache .hypothesis dist

# From another directory, because here pyenv and its similar tools would insist on .python-version, which may not be installed.
$(UV):
	cd / && $(PYTHON) -m venv "$(CURDIR)/.tools"
	.tools/bin/pip install --quiet --disable-pip-version-check --constraint constraints.txt uv

$(BIN)/python$(VERSION): | $(UV)
	$(UV) venv --quiet --clear --python $(VERSION) .venv

.venv/has-%: pyproject.toml constraints.txt | $(UV) $(BIN)/python$(VERSION)
	@echo 'Installing Lookalike and its libraries into .venv'
	@$(UV) pip install --quiet --compile-bytecode --python .venv --constraint constraints.txt --editable . --group $*
	@touch $@
