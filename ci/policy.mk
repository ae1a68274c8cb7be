# Checks that hold the files of promises to the code.

CHECKS += requirements-check api-check docs-check
.PHONY: api-update

requirements-check: ## Check that every test named in requirements.json exists
	python3 ci/requirements.py $(CHECKS)

api-check: rustdoc
	python3 ci/public_api.py $(TARGET_DIR)/doc | diff -u ci/public-api.txt - \
		|| { echo 'The public API has changed. If that is meant, run `make api-update`.'; exit 1; }

api-update: rustdoc ## Accept a change to the public API
	python3 ci/public_api.py $(TARGET_DIR)/doc > ci/public-api.txt

docs-check: test-build ## Run the commands in the manual
	python3 ci/doc_commands.py $(TEST_BIN)
