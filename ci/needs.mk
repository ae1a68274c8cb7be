# A test that needs more than Cargo gives it is marked `#[ignore = "needs WHAT"]`, and fails without
# it. `cargo test` shows it as ignored, and `make test` runs it on a machine that has WHAT. It
# installs the "test tools", so the tests that need those always run.

GRAPHS := $(wildcard ../shared/graphs)
AMDXDNA_HEADER ?= $(wildcard /usr/include/drm/amdxdna_accel.h)
NPU := $(shell grep -lsx 0x17f0 /sys/bus/pci/devices/*/device)

# $(call needing,WHAT): the names of the tests that are marked so.
needing = $(shell grep -rhF -A 1 --include '*.rs' '[ignore = "needs $(1)"]' crates | sed -n 's/.*fn \([a-z0-9_]*\).*/\1/p')
# $(call test-if,MET,WHAT): a command that runs them if MET is not empty.
test-if = $(if $(1),cargo test --workspace --tests --no-fail-fast -- --ignored $(call needing,$(2)),@echo 'ignored, needs $(2): $(call needing,$(2))')

CHECKS += conditional-tests

conditional-tests: test-build python-tools
	@ci/install-packages.sh test
	$(call test-if,always,test tools)
	$(call test-if,$(GRAPHS),../shared/graphs)
	$(call test-if,$(AMDXDNA_HEADER),amdxdna_accel.h)
	$(call test-if,$(if $(NPU),,none),a machine without an NPU)
