# The device in a QEMU guest. GRAPH chooses the graph, QEMU another QEMU, and VM_FLAGS its device.

GRAPH := examples/fp8_matmul.tosa
VM = python3 ci/vm.py --cache $(TOOLS) $(VM_FLAGS)

GUEST = $(call with-package,$(1)) ci/guest.py --cache $(TOOLS) --binaries $(1)

CHECKS += vm-check guest-check
.PHONY: guest-demo system-check vm-demo vm-bench

guest-demo: release-build onnx-tools ## Run models from a user's account in a QEMU guest. MODEL=FOLDER chooses the language model
	@ci/install-packages.sh guest
	cargo build --release $(RELEASED) --package xdna-checkpoint --example seeded_folder
	$(call GUEST,$(RELEASE_BIN)) --python $(if $(MODEL),--model $(MODEL))

guest-check: test-build onnx-tools
	@ci/install-packages.sh guest
	$(call GUEST,$(TEST_BIN))

system-check: release-build ## Install the packages in a whole Debian guest, and try DKMS, udev and the systemd unit. Needs root
	@for group in package fresh guest; do ci/install-packages.sh $$group; done
	python3 ci/system.py --cache $(TOOLS) --binaries $(RELEASE_BIN)

vm-demo: release-build ## Run the fused FP8 matmul from a QEMU guest, and check every element
	$(VM) --binaries $(RELEASE_BIN) demo $(GRAPH)

vm-check: test-build ## Run two QEMU guests side by side, through pauses, kills and a reboot
	$(VM) --binaries $(TEST_BIN) check $(GRAPH)

vm-bench: release-build ## Measure the device's round trip, transfer rate and memory
	cargo run --release --package xdna-test-vmm --example bench -- $(RELEASE_BIN)/xdna-accel
