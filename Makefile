.PHONY: run build test lint bench soak audit

run: build
	target/release/tidegate run

build:
	@scripts/install-tools build
	cargo build --release --locked

test: lint
	@scripts/install-registries
	cargo test --locked
	scripts/test-dashboard

lint:
	@scripts/install-tools build test
	cargo fmt --check
	cargo clippy --locked --all-targets -- --deny warnings
	scripts/lint-scripts

# `make bench ONLY="plain flood"` runs the races whose names hold one of those words.
bench: build
	@scripts/install-tools bench
	cargo bench --locked --profile dev --bench race -- $(ONLY)

# `make soak MINUTES=3` is the shortest.
soak: build
	@scripts/install-tools test
	TIDEGATE_BINARY=$(CURDIR)/target/release/tidegate cargo bench --locked --profile dev --bench soak -- $(MINUTES)

audit:
	@cargo deny --version >/dev/null 2>&1 || cargo install --locked cargo-deny
	cargo deny check $(ONLY)
