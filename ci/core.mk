.PHONY: core-speed evidence

core-speed: setup ## Print the host time that one simulated bundle takes
	cargo test --package xdna-sim --lib -- --ignored --nocapture core::tests::speed

evidence: setup ## Rewrite the lists of docs/contributing/evidence.md; needs XDNA_VENDOR_CLONES
	XDNA_REWRITE_EVIDENCE=1 XDNA_VENDOR_CLONES="$(abspath $(XDNA_VENDOR_CLONES))" cargo test --workspace \
		--test simulator -- --ignored vendor::evidence
	XDNA_REWRITE_EVIDENCE=1 cargo test --workspace --test compiler -- evidence
