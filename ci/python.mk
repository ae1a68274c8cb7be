# The Python package, ONNX, and the provider for ONNX Runtime.

CHECKS += python-check
.PHONY: onnx-tools onnx-tests onnx-models sentence-example

ONNX_PYTHON := $(TOOLS)/onnx/bin/python

# $(call with-package,BINARIES[,PYTHON]) puts the package together from built libraries, and starts an interpreter on it.
with-package = rm -rf $(1)/python && mkdir -p $(1)/python && cp -r python/xdna_accel $(1)/python \
	&& ln $(1)/libxdna_python.so $(1)/python/xdna_accel/_native.abi3.so \
	&& ln $(1)/libxdna_ort.so $(1)/python/xdna_accel/_provider.so \
	&& PATH=$(1):$$PATH PYTHONPATH=$(1)/python $(or $(2),$(ONNX_PYTHON))

onnx-tools: $(TOOLS)/onnx/installed

python-check: test-build onnx-tools
	$(call with-package,$(TEST_BIN)) -m pytest --quiet -p no:cacheprovider python/tests
	$(call with-package,$(TEST_BIN)) ci/onnx_tests.py --every 10

onnx-tests: release-build onnx-tools ## Run ONNX's node tests. CASES=PATTERN picks some
	$(call with-package,$(RELEASE_BIN)) ci/onnx_tests.py --log $(TARGET_DIR)/onnx-tests.txt $(CASES)

onnx-models: release-build onnx-tools ## Run whole ONNX models against PyTorch and ONNX Runtime
	$(call with-package,$(RELEASE_BIN)) ci/onnx_models.py xdna-accel ../shared/graphs/families $(CASES)

sentence-example: release-build onnx-tools ## Score sentences with MiniLM
	$(call with-package,$(RELEASE_BIN)) examples/sentence_similarity.py
