# Random graphs, judged by Arm's reference model. Choose others with `make differential FIRST=5000 SEEDS=100`.

FIRST := 0
SEEDS := 2000
# Arm's model runs in a forked child, which must not inherit a pool of threads.
DIFFERENTIAL := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 FAULTS=$(TARGET_DIR)/faults python3 ci/differential

CHECKS += differential-sample linear-attacks-sample
.PHONY: differential linear-attacks

differential: release-build python-tools ## Run 2,000 random graphs against Arm's reference model
	$(DIFFERENTIAL) $(RELEASE_BIN)/xdna-accel $(FIRST) $(SEEDS)

differential-sample: test-build python-tools
	$(DIFFERENTIAL) $(TEST_BIN)/xdna-accel 0 16

linear-attacks: release-build python-tools ## Attack the Linear layers in block-float parts, judged by Arm's verifier
	python3 ci/differential/linear.py $(RELEASE_BIN)/xdna-accel $(CASES)

linear-attacks-sample: test-build python-tools
	python3 ci/differential/linear.py $(TEST_BIN)/xdna-accel worst
