# Each target installs what it lacks, says so, and asks nothing.
.PHONY: demo test lint soak bench setup setup-tests

export PATH := $(CURDIR)/.tools/rtl/bin:$(CURDIR)/.tools/node/bin:$(PATH)
RELEASE := $(CURDIR)/target/release/cargo-leak
FIXTURES := $(dir $(wildcard fixtures/*/Cargo.lock))

# Finds a published leak in curve25519-dalek 4.1.2, and proves its current release clean.
demo: setup
	@.ci/setup/verilator
	cargo build --release --locked
	cd fixtures/demo && { "$(RELEASE)" test --locked; test $$? = 101; }

test: setup-tests
	cargo test --workspace --locked

lint: setup-tests
	@.ci/setup/mypy
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	cd tests/web && npx --no-install tsc
	PYTHONPATH=.tools/mypy python3 -m mypy --cache-dir target/mypy --disallow-untyped-defs --ignore-missing-imports \
		.ci/setup/*.py templates/rtl/*.py tests/benches/*.py
	set -e; for fixture in $(FIXTURES); do \
		(cd $$fixture && cargo fmt --check && \
			cargo clippy --workspace --all-targets --all-features --locked -- -D warnings); \
	done

# Installs, large projects and long campaigns: the ignored tests in modules named `soak`.
soak: setup-tests
	cargo test --workspace --locked -- --ignored soak::

bench: setup
	@.ci/setup/valgrind
	@.ci/setup/verilator
	@.ci/setup/opentitan
	@.ci/setup/revizor
	cargo build --release --locked
	CARGO_LEAK="$(RELEASE)" cargo bench --locked --profile dev --package leak-e2e

# What building needs.
setup:
	@.ci/setup/z3

# What testing needs besides.
setup-tests: setup
	@.ci/setup/verilator
	@.ci/setup/web
	@.ci/setup/actionlint
