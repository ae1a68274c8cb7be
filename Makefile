# The entry points. Each job beyond these has its own file, ci/NAME.mk, which may use:
#
#   CHECKS += TARGET   have `make test` run TARGET
#   test-build         a prerequisite that leaves $(TEST_BIN)/xdna-accel
#   release-build      a prerequisite that leaves $(RELEASE_BIN)/xdna-accel
#   python-tools       a prerequisite that installs ci/python-packages.txt, first on PATH

.DEFAULT_GOAL := help
.DELETE_ON_ERROR:
.NOTPARALLEL:

TARGET_DIR := $(abspath $(or $(CARGO_TARGET_DIR),target))
TEST_BIN := $(TARGET_DIR)/debug
RELEASE_BIN := $(TARGET_DIR)/release
TOOLS := $(TARGET_DIR)/tools
export PATH := $(TOOLS)/python/bin:$(PATH)

RELEASED := --package xdna-accel --package xdna-guest-run --package xdna-python --package xdna-ort
DEMO := run examples/fp8_matmul.tosa --verify
CHECKS :=
include $(sort $(wildcard ci/*.mk))

.PHONY: help demo test setup python-tools release-build test-build lint rustdoc cargo-test $(CHECKS)

help: ## List these targets
	@grep -h '^[a-z-]*:.*## ' $(MAKEFILE_LIST) | awk -F ':.*## ' '{ printf "%-16s %s\n", $$1, $$2 }'

demo: release-build ## Compile the fused FP8 matmul, run it and check the result
	$(RELEASE_BIN)/xdna-accel $(DEMO)

test: lint rustdoc cargo-test $(CHECKS) ## Run every check that CI runs

setup: ## Install the Debian packages that the build needs, MLIR 22 included
	@ci/install-packages.sh build

python-tools: $(TOOLS)/python/installed

$(TOOLS)/python/installed $(TOOLS)/onnx/installed: $(TOOLS)/%/installed: ci/%-packages.txt
	@python3 -c 'import ensurepip' 2>/dev/null || ci/install-packages.sh python
	test -x $(@D)/bin/pip || python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@

release-build: setup
	cargo build --release $(RELEASED)

# Checks share this one build: a different choice of packages or features would compile the tree again.
test-build: setup
	cargo build --workspace --all-targets

lint: setup python-tools ## Run the formatters and linters
	cargo fmt --all --check
	ruff format --check --quiet
	ruff check --quiet
	mypy --cache-dir $(TOOLS)/mypy $$(git ls-files '*.py' '*.pyi' ':!python/tests')
	cargo clippy --workspace --all-targets -- -D warnings

rustdoc: setup
	RUSTDOCFLAGS='-D warnings' cargo doc --workspace --no-deps

cargo-test: test-build python-tools
	cargo test --workspace --no-fail-fast
