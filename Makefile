.PHONY: setup test lint

# Installs what is missing to build.
setup:
	@.ci/setup/z3

test: setup
	cargo test --workspace --locked

lint: setup
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
