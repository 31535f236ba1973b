# Needs Python 3.11 or later, Node, npm and make. Everything is installed inside this folder.
PYTHON ?= python3
MINISTACK := 1.5.33
# For `test-newest`. jsonatapy has no wheels for a later Python yet.
NEWEST_PYTHON ?= python3.13

BIN := .venv/bin
export JSII_SILENCE_WARNING_END_OF_LIFE_NODE_VERSION := 20

# The tests that need only the base install.
CORE_TESTS := tests/core tests/simulator tests/sweep tests/test_install.py tests/test_loading.py \
	$(patsubst %,tests/cli/test_cli_%.py,check describe inputs mistakes run) --ignore tests/core/test_docs.py

.PHONY: demo test test-check test-lowest test-newest sweep lint bench backlog test-on-aws install

demo: .venv/.installed node_modules/.installed
	CDK_OUTDIR=cdk.out $(BIN)/python app.py
	$(BIN)/stepsaga run checkout.saga:checkout
	$(BIN)/stepsaga run checkout.saga:checkout --input lambdas/checkout/undeliverable.json

test: install
	$(BIN)/pytest -n 2 --dist loadgroup -m "not check_itself"

# The long tests of whether `check` misses anything.
test-check: install
	$(BIN)/pytest -n 2 -m check_itself tests/sweep

# The core tests without the cdk extra: on the lowest versions that pyproject.toml allows, and on the newest Python.
test-lowest: INTERPRETER := $(PYTHON)
test-lowest: RESOLUTION := lowest-direct
test-newest: INTERPRETER := $(NEWEST_PYTHON)
test-newest: RESOLUTION := highest
test-lowest test-newest: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(INTERPRETER) .tools/$@
	$(BIN)/uv pip install --quiet --compile-bytecode --python .tools/$@ --resolution $(RESOLUTION) \
		--reinstall-package stepsaga '.[test]'
	.tools/$@/bin/pytest -n 2 -m "not search" $(CORE_TESTS)

# The sweeps that `test` only samples.
sweep: install
	FULL_SWEEP=1 $(BIN)/pytest -n 2 -m search

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

bench: install
	$(BIN)/python -m bench

# Starts 50,000 runs on the virtual clock, under Step Functions' quotas.
backlog: .venv/.installed
	$(BIN)/python -m bench.backlog

# Deploys the examples to the account of your current AWS credentials, which you pay for, and then deletes them.
test-on-aws: .venv/.installed node_modules/.installed
	STEPSAGA_TEST_ON_AWS=1 $(BIN)/pytest tests/deployed

install: .venv/.installed .tools/ministack/.installed node_modules/.installed

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

.venv/.installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv --editable '.[dev]'
	touch $@

# The emulator pins botocore, so it has an environment of its own. The tests' mends are for this one version.
.tools/ministack/.installed: Makefile | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .tools/ministack
	$(BIN)/uv pip install --quiet --compile-bytecode --python .tools/ministack ministack==$(MINISTACK) boto3
	touch $@

node_modules/.installed: package.json
	npm install --silent --no-package-lock --no-audit --no-fund
	touch $@
