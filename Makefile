.PHONY: run build test lint bench

run: build
	target/release/tidegate run

build:
	@scripts/install-tools build
	cargo build --release --locked

test: lint
	@scripts/install-registries
	cargo test --locked

lint:
	@scripts/install-tools build test
	cargo fmt --check
	cargo clippy --locked --all-targets -- --deny warnings
	scripts/lint-scripts

# `make bench ONLY="plain flood"` runs the races whose names hold one of those words.
bench: build
	@scripts/install-tools bench
	cargo bench --locked --profile dev --bench race -- $(ONLY)
