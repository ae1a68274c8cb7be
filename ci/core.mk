.PHONY: core-speed evidence

core-speed: setup ## Print the host time that one simulated bundle takes
	cargo test --package xdna-sim --lib -- --ignored --nocapture core::tests::speed

evidence: setup ## Rewrite the lists of docs/evidence.md
	XDNA_REWRITE_EVIDENCE=1 XDNA_VENDOR_CLONES="$(abspath $(XDNA_VENDOR_CLONES))" cargo test --package xdna-sim \
		--test simulator -- vendor::evidence
	XDNA_REWRITE_EVIDENCE=1 cargo test --package xdna-compiler --test compiler -- evidence
