.PHONY: numerics
numerics: setup ## Measure the error and the speed of each elementwise operator
	cargo test -p xdna-compiler --lib lanes::tests -- --include-ignored --nocapture --test-threads 1
