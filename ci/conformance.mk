# Arm's conformance tests. Choose some with, for example, `make conformance OPERATORS="add mul"`.

CONFORMANCE := python3 ci/conformance.py --tests $(TARGET_DIR)/conformance

.PHONY: conformance evaluator-conformance examples

conformance: release-build python-tools ## Run Arm's conformance tests on the simulated cores
	$(CONFORMANCE) --binary $(RELEASE_BIN)/xdna-accel $(OPERATORS)

evaluator-conformance: python-tools ## Run Arm's conformance tests on the host evaluator
	cargo build --package xdna-graph --example evaluate
	$(CONFORMANCE) --evaluator $(TEST_BIN)/examples/evaluate $(OPERATORS)

examples: ## Write each examples/NAME.tosa from the MLIR beside it
	cargo run --package xdna-graph --example serialize -- examples/*.mlir
