.PHONY: vendor-test simulator-speed

# docs/simulator.md lists the clones that the folder must hold.
vendor-test: setup ## Run AMD-built programs and the calibration; set XDNA_VENDOR_CLONES to a folder of clones
	@test -d "$(XDNA_VENDOR_CLONES)" || { echo "Set XDNA_VENDOR_CLONES to a folder of clones: see docs/simulator.md" >&2; exit 2; }
	XDNA_VENDOR_CLONES="$(abspath $(XDNA_VENDOR_CLONES))" cargo test --workspace \
		--no-fail-fast --tests -- --include-ignored --nocapture vendor calibration

simulator-speed: release-build python-tools ## Time the simulator against Arm's reference model
	python3 ci/simulator_speed.py $(RELEASE_BIN)/xdna-accel
