.PHONY: codegen-fuzz
codegen-fuzz: ## Check the core compiler against the host on 2,000 random programs
	XDNA_CODEGEN_SEEDS=0..2000 cargo test -p xdna-codegen --test codegen differential
