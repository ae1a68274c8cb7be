# The hardware path. The workspace's own lint and tests cover the build with cfg(va_xdna).

CHECKS += no-npu-check planted-error-check fuzz-check
.PHONY: hardware-test fuzz

FUZZ_SECONDS ?= 60
FUZZ_CRATE := --manifest-path fuzz/Cargo.toml --target-dir $(TARGET_DIR)/fuzz-check
WITHOUT_NPU := --package xdna-driver --package xdna-backend --no-default-features

no-npu-check: ## Lint and test the driver and the backend without cfg(va_xdna) and without the compiler
	VIRTIO_ACCEL_XDNA=0 cargo clippy $(WITHOUT_NPU) --all-targets -- -D warnings
	VIRTIO_ACCEL_XDNA=0 cargo test $(WITHOUT_NPU)

planted-error-check: ## Prove that cfg(va_xdna) really compiles the system calls
	ci/planted-error.sh $(TARGET_DIR)/planted-error

hardware-test: test-build ## Run doctor, selftest and the same stages as test cases on this machine's NPU
	$(TEST_BIN)/xdna-accel doctor
	$(TEST_BIN)/xdna-accel selftest --device npu --report $(TARGET_DIR)/xdna-selftest.json
	cargo test --workspace --tests on_npu -- --ignored --test-threads=1

fuzz-check: setup ## Compile and lint fuzz/, which is outside the workspace
	cargo fmt --manifest-path fuzz/Cargo.toml --check
	cargo build $(FUZZ_CRATE)
	cargo clippy $(FUZZ_CRATE) -- -D warnings

fuzz: test-build onnx-tools ## Fuzz each parser for FUZZ_SECONDS, or those in PARSERS; then try 100,000 mutants on the verifier
	ONNX_PYTHON=$(ONNX_PYTHON) ci/fuzz.sh $(TEST_BIN)/xdna-accel $(TARGET_DIR)/fuzz $(FUZZ_SECONDS) $(PARSERS)
	XDNA_MUTANTS=100000 cargo test --workspace accepted_mutants -- --nocapture
