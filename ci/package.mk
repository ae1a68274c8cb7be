# Packages, and the other ways to install.

CHECKS += package-check without-mlir-check
.PHONY: package install-check fresh-check wheel

package: release-build wheel ## Make the Debian packages, the tarball and the wheel, in target/packages
	@ci/install-packages.sh package
	ci/package.sh $(RELEASE_BIN) $(TARGET_DIR)/packages

wheel: setup python-tools ## Build the wheel, and run the demo from it in a new environment
	pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir $(TARGET_DIR)/packages .
	ci/wheel-check.sh $$(ls -t $(TARGET_DIR)/packages/*.whl | head -n 1)

package-check: test-build
	@ci/install-packages.sh package
	@rm -rf $(TOOLS)/packages
	ci/package.sh $(TEST_BIN) $(TOOLS)/packages
	test -s $(TOOLS)/packages/xdna-accel_*.deb -a -s $(TOOLS)/packages/xdna-guest-dkms_*.deb
	@rm -r $(TOOLS)/packages

without-mlir-check:
	@mkdir -p $(TOOLS)
	cargo tree --package xdna-backend --no-default-features --edges normal,build > $(TOOLS)/tree
	! grep mlir $(TOOLS)/tree
	MLIR_SYS_220_PREFIX=/nowhere cargo check --package xdna-mlir-check --target-dir $(TOOLS)/no-mlir \
		2>&1 | grep -A 1 'needs MLIR 22'

install-check: setup ## Try `cargo install` and an outside crate, on the last commit
	ci/install-check.sh $(TOOLS)/install

fresh-check: package ## Try the package and `make demo` in a fresh debootstrap tree, as root
	@ci/install-packages.sh fresh
	ci/fresh-check.sh $$(ls -t $(TARGET_DIR)/packages/xdna-accel_*.deb | head -n 1) $(RELEASE_BIN)/xdna-accel
