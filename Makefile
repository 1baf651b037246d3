VENV ?= .venv
PORT ?= 8000
BIN := $(VENV)/bin
PYTHON_VERSION := $(shell cat .python-version)
WITH_NODE := PATH="$(abspath $(VENV))/programs/bin:$$PATH"
# The upgrade test runs this commit, and then opens its data with the working tree.
RELEASED_COMMIT := 542430f

.PHONY: demo dev test test-unit test-integration test-e2e test-dependencies lint requirements

demo: $(VENV)/.installed
	TOOLHUB_DATA_DIR="$${TOOLHUB_DATA_DIR:-.toolhub}" exec $(BIN)/toolhub up --demo --port $(PORT)

# The demo, restarted whenever a source file changes.
dev: $(VENV)/.dev-installed
	TOOLHUB_DATA_DIR="$${TOOLHUB_DATA_DIR:-.toolhub}" exec $(BIN)/toolhub up --demo --reload --web-workers 1 --port $(PORT)

test-unit: $(VENV)/.dev-installed
	$(BIN)/pytest tests/unit $(ARGS)

test-integration test-e2e: test-%:
	$(MAKE) test ARGS="tests/$* $(ARGS)"

test: test-dependencies
	@(command -v chromium-headless-shell || command -v chromium || command -v chromium-browser || command -v google-chrome) >/dev/null || $(BIN)/playwright install chromium
	@# The tests start Toolhub hundreds of times, and the environment may forbid Python to keep bytecode by itself.
	@$(BIN)/python -m compileall -q -x '/\.' .
	$(WITH_NODE) $(BIN)/pytest -n 3 --dist worksteal $(ARGS)

test-dependencies: $(addprefix $(VENV)/,.dev-installed .programs-installed .fuzzer-installed .release-installed)

lint: $(VENV)/.dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	directory=$$(mktemp -d) && TOOLHUB_DATA_DIR=$$directory $(BIN)/toolhub makemigrations --check --dry-run; \
		status=$$?; rm -rf $$directory; exit $$status

# Run after changing the dependencies in pyproject.toml. ARGS=--upgrade moves to the latest releases.
requirements: COMPILE = $(BIN)/uv pip compile -q --universal --no-header --no-annotate $(ARGS) pyproject.toml
requirements: $(BIN)/uv
	$(COMPILE) -o requirements.txt
	$(COMPILE) --extra dev -c requirements.txt -o requirements-dev.txt

$(VENV)/.python-$(PYTHON_VERSION):
	@scripts/create-venv $(VENV)
	@touch $@

$(BIN)/uv: | $(VENV)/.python-$(PYTHON_VERSION)
	$(BIN)/pip install -q uv

$(VENV)/.installed: requirements.txt pyproject.toml $(VENV)/.python-$(PYTHON_VERSION)
	@echo "Installing Toolhub into $(VENV)…" >&2
	$(BIN)/pip install -q -r requirements.txt -e .
	touch $@

$(VENV)/.dev-installed: requirements-dev.txt $(VENV)/.installed
	$(BIN)/pip install -q -r requirements-dev.txt
	touch $@

# Third-party clients and servers that the tests run beside Toolhub.
$(VENV)/.programs-installed: Makefile $(VENV)/.installed
	$(BIN)/python -m toolhub.embedded.download $(abspath $(VENV))/programs 'nodejs 26.*' nginx docker-compose jq vault
	$(WITH_NODE) npm install --silent --no-package-lock --prefix $(VENV)/node swagger2openapi@7.0.8 \
		@modelcontextprotocol/server-filesystem@2026.8.31 @modelcontextprotocol/server-everything@2026.8.31 \
		@modelcontextprotocol/sdk@1.32.3 @modelcontextprotocol/conformance@0.2.0-alpha.12 axe-core@4
	touch $@

# schemathesis needs an older jsonschema-rs than Toolhub does.
$(VENV)/.fuzzer-installed: Makefile $(VENV)/.python-$(PYTHON_VERSION)
	$(BIN)/python -m venv $(VENV)/fuzzer
	$(VENV)/fuzzer/bin/pip install -q 'schemathesis==4.32.*'
	touch $@

$(VENV)/.release-installed: Makefile $(VENV)/.python-$(PYTHON_VERSION)
	$(BIN)/python -m venv --clear $(VENV)/release
	git archive --prefix=source/ $(RELEASED_COMMIT) | tar -x -C $(VENV)/release
	cd $(VENV)/release && bin/pip install -q -r source/requirements.txt ./source
	touch $@
