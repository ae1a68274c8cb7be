# Random graphs, judged by Arm's reference model. Choose others with `make differential FIRST=5000 SEEDS=100`.

FIRST := 0
SEEDS := 2000
# Arm's model runs in a forked child, which must not inherit a pool of threads.
DIFFERENTIAL := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 FAULTS=$(TARGET_DIR)/faults python3 ci/differential

CHECKS += differential-sample
.PHONY: differential

differential: release-build python-tools ## Run 2,000 random graphs against Arm's reference model
	$(DIFFERENTIAL) $(RELEASE_BIN)/xdna-accel $(FIRST) $(SEEDS)

differential-sample: test-build python-tools
	$(DIFFERENTIAL) $(TEST_BIN)/xdna-accel 0 16
