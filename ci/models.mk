# Whole models, and the other end-to-end tests that are too long for CI.

EXPORTER := $(TOOLS)/exporter

.PHONY: long-test families model-zoo exporters sentence-example

long-test: test-build python-tools ## Run whole models, large shapes and many drawn graphs
	cargo test --workspace --test accel -- --ignored --nocapture --skip without_an_npu --skip vendor $(if $(GRAPHS),,--skip exports::)
	$(if $(GRAPHS),,@echo 'ignored, needs ../shared/graphs: the exported models')

families: release-build python-tools ## Run each exported model of ../shared/graphs/families against its judge
	python3 ci/families.py $(RELEASE_BIN)/xdna-accel ../shared/graphs/families

model-zoo: release-build $(EXPORTER)/installed ## Export five models with real weights, and run them against PyTorch
	$(EXPORTER)/bin/python ci/model_zoo.py $(RELEASE_BIN)/xdna-accel $(TARGET_DIR)/zoo

exporters: release-build $(EXPORTER)/installed ## Follow the manual's recipes for TFLite and ONNX
	PATH=$(RELEASE_BIN):$(EXPORTER)/bin:$$PATH python ci/exporters.py

sentence-example: release-build $(EXPORTER)/installed ## Export MiniLM from PyTorch and score sentences
	PATH=$(RELEASE_BIN):$$PATH $(EXPORTER)/bin/python examples/sentence_similarity.py $(TARGET_DIR)/sentences

# conda-forge's PyTorch needs no CUDA. Of the converters' dependencies, the exports use only these.
$(EXPORTER)/installed: ci/models.mk
	micromamba create --yes --quiet --prefix $(@D) --channel conda-forge python=3.13 pytorch-cpu=2.14 pip
	$(@D)/bin/pip install --quiet --no-deps executorch==1.5.1 torch-mlir==20261001 'torchao==0.18.*' \
		onnx==1.24.0 onnx-ir==1.2.0 onnxscript==0.7.2 protobuf==7.37.1 \
		tosa-converter-for-tflite==2026.2.0 ai-edge-litert==2.4.1
	$(@D)/bin/pip install --quiet --no-warn-conflicts --only-binary :all: tosa-tools==2026.5.0 \
		transformers==5.27.1 pandas ruamel.yaml tabulate py-cpuinfo
	@touch $@
