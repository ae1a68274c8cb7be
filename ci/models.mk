# Whole models, and the other end-to-end tests that are too long for CI.

EXPORTER := $(TOOLS)/exporter

.PHONY: long-test families model-zoo exporters

long-test: test-build python-tools ## Run whole models, large shapes and many drawn graphs
	cargo test --workspace --test accel -- --ignored --nocapture --skip without_an_npu --skip vendor $(if $(GRAPHS),,--skip exports::)
	$(if $(GRAPHS),,@echo 'ignored, needs ../shared/graphs: the exported models')

families: release-build python-tools ## Run each exported model of ../shared/graphs/families against its judge
	python3 ci/families.py $(RELEASE_BIN)/xdna-accel ../shared/graphs/families

model-zoo: release-build $(EXPORTER)/installed ## Export five models with real weights, and run them against PyTorch
	$(EXPORTER)/bin/python ci/model_zoo.py $(RELEASE_BIN)/xdna-accel $(TARGET_DIR)/zoo

exporters: release-build $(EXPORTER)/installed ## Follow the manual's recipe for TFLite
	PATH=$(RELEASE_BIN):$(EXPORTER)/bin:$$PATH python ci/exporters.py

# conda-forge's PyTorch needs no CUDA. Of the converters' dependencies, the exports use only these.
$(EXPORTER)/installed: ci/models.mk
	micromamba create --yes --quiet --prefix $(@D) --channel conda-forge python=3.13 pytorch-cpu=2.14 pip
	$(@D)/bin/pip install --quiet --no-deps torch-mlir==20261001 \
		tosa-converter-for-tflite==2026.2.0 ai-edge-litert==2.4.1
	$(@D)/bin/pip install --quiet --no-warn-conflicts --only-binary :all: transformers==5.27.1 \
		flatbuffers ml_dtypes packaging
	@touch $@
