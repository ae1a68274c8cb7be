.PHONY: bench bench-models bench-shapes slow-cases compile-speed

BENCH := $(TARGET_DIR)/bench

# With XDNA_VENDOR_CLONES set as for vendor-test, the chart also has AMD's true-BF16 kernel.
bench: release-build python-tools bench-models bench-shapes ## Time the standard workloads and whole models, hold them to their targets, and draw docs/performance.svg
	@mkdir -p $(BENCH) && : > $(BENCH)/peer.txt
	$(RELEASE_BIN)/xdna-accel bench --device sim --reps 1 --small-pages --report $(BENCH)/report.json
	@if [ -d "$(XDNA_VENDOR_CLONES)" ]; then \
		XDNA_VENDOR_CLONES="$(abspath $(XDNA_VENDOR_CLONES))" cargo test --workspace --test simulator -- --ignored --nocapture s4_true_bf16_is_exact > $(BENCH)/peer.txt; \
	else echo "XDNA_VENDOR_CLONES is not a folder of clones, so AMD's kernel is left out"; fi
	python3 ci/bench_chart.py $(BENCH)/report.json $(BENCH)/models.json $(BENCH)/peer.txt docs/performance.svg

bench-models: release-build
	@mkdir -p $(BENCH)
	python3 ci/bench_models.py $(RELEASE_BIN)/xdna-accel $(BENCH)/models.json $(GRAPHS)

bench-shapes: release-build ## Hold the fused FP8 product to its targets on 40 seeded shapes. SEED=N draws others
	python3 ci/bench_shapes.py $(RELEASE_BIN)/xdna-accel $(SEED)

slow-cases: release-build ## Hold awkward shapes to 6 times their floor. CASES=NAME picks some
	python3 ci/slow_cases.py $(RELEASE_BIN)/xdna-accel $(CASES)

compile-speed: release-build python-tools ## Measure the time and memory of compiling whole models and long chains
	cargo build --release $(RELEASED) --package xdna-models --example seeded_model
	python3 ci/compile_speed.py $(RELEASE_BIN)/xdna-accel $(GRAPHS)
