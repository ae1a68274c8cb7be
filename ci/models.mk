# Whole models, and the other end-to-end tests that are too long for CI.

EXPORTER := $(TOOLS)/exporter

.PHONY: long-test sentence-example

long-test: test-build python-tools ## Run whole models, large shapes and many drawn graphs
	cargo test --workspace --test accel -- --ignored --nocapture --skip without_an_npu --skip vendor $(if $(GRAPHS),,--skip exports::)
	$(if $(GRAPHS),,@echo 'ignored, needs ../shared/graphs: the exported models')

sentence-example: release-build $(EXPORTER)/installed ## Export MiniLM from PyTorch and score sentences
	PATH=$(RELEASE_BIN):$$PATH $(EXPORTER)/bin/python examples/sentence_similarity.py $(TARGET_DIR)/sentences

# conda-forge's PyTorch needs no CUDA. Of ExecuTorch's dependencies, the export uses only these.
$(EXPORTER)/installed:
	micromamba create --yes --quiet --prefix $(@D) --channel conda-forge python=3.13 pytorch-cpu=2.14 pip
	$(@D)/bin/pip install --quiet --no-deps executorch==1.5.1 'torchao==0.18.*'
	$(@D)/bin/pip install --quiet --no-warn-conflicts --only-binary :all: tosa-tools==2026.5.0 \
		transformers==5.27.1 pandas ruamel.yaml tabulate py-cpuinfo
	@touch $@
