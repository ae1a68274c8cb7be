# Arm's conformance tests. Choose some with, for example, `make conformance OPERATORS="add mul"`.

CONFORMANCE := python3 ci/conformance.py --tests $(TARGET_DIR)/conformance

CHECKS += conformance-sample
.PHONY: conformance evaluator-conformance examples

conformance: release-build python-tools ## Run Arm's conformance tests on the simulated cores
	$(CONFORMANCE) --binary $(RELEASE_BIN)/xdna-accel $(OPERATORS)

# Generating an operator's tests takes longer than running a sample of them, so CI takes a few.
conformance-sample: test-build python-tools
	$(CONFORMANCE) --binary $(TEST_BIN)/xdna-accel --sample 10 matmul rescale exp reduce_sum

evaluator-conformance: python-tools ## Run Arm's conformance tests on the host evaluator
	cargo build --package xdna-graph --example evaluate
	$(CONFORMANCE) --evaluator $(TEST_BIN)/examples/evaluate $(OPERATORS)

examples: ## Write each examples/NAME.tosa from the MLIR beside it
	cargo run --package xdna-graph --example serialize -- examples/*.mlir
