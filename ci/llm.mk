# Language models, against transformers and llama.cpp.

.PHONY: llm-demo llm-bench llm-accuracy llm-speed

LLM_PYTHON := $(TOOLS)/llm/bin/python
LLM_MODELS := $(TARGET_DIR)/llm
SMOLLM2 := HuggingFaceTB/SmolLM2-135M-Instruct

llm-demo: release-build onnx-tools ## Download SmolLM2, and have it answer a question with FP8 weights
	$(TOOLS)/onnx/bin/hf download --quiet $(SMOLLM2) config.json generation_config.json model.safetensors tokenizer.json tokenizer_config.json
	$(RELEASE_BIN)/xdna-accel generate $(SMOLLM2) --quantize fp8 --max-tokens 16 --prompt 'What is the capital of France?'

llm-bench: llm-accuracy llm-speed ## Hold language models to their accuracy and then to their speed

llm-accuracy: release-build $(TOOLS)/llm/installed
	$(call with-package,$(RELEASE_BIN),$(LLM_PYTHON)) ci/llm_accuracy.py $(LLM_MODELS) $(CASES)

llm-speed: release-build $(TOOLS)/llm/installed
	cargo build --release $(RELEASED) --package xdna-llm --example time_model
	$(LLM_PYTHON) ci/llm_speed.py $(RELEASE_BIN)/examples/time_model $(LLM_MODELS) $(CASES)

$(TOOLS)/llm/installed: ci/llm-packages.txt $(TOOLS)/exporter/installed
	test -x $(TOOLS)/llama/bin/llama-debug || micromamba create --yes --quiet --prefix $(TOOLS)/llama --channel conda-forge 'llama.cpp=*=cpu*'
	test -x $(@D)/bin/pip || $(TOOLS)/exporter/bin/python -m venv --system-site-packages $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@
