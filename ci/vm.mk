# The device in a QEMU guest. GRAPH chooses the graph, QEMU another QEMU, and VM_FLAGS its device.

GRAPH := examples/fp8_matmul.tosa
VM = python3 ci/vm.py --cache $(TOOLS) $(VM_FLAGS)

CHECKS += vm-check
.PHONY: vm-demo vm-bench

vm-demo: release-build ## Run the fused FP8 matmul from a QEMU guest, and check every element
	$(VM) --binaries $(RELEASE_BIN) demo $(GRAPH)

vm-check: test-build ## Run two QEMU guests side by side, through pauses, kills and a reboot
	$(VM) --binaries $(TEST_BIN) check $(GRAPH)

vm-bench: release-build ## Measure the device's round trip, transfer rate and memory
	cargo run --release --package xdna-test-vmm --example bench -- $(RELEASE_BIN)/xdna-accel
