.PHONY: run build test test-programs test-servers test-run lint lint-rust lint-others interop bench soak upgrade fuzz audit

run: build
	target/release/tidegate run

build:
	@scripts/install-tools build
	cargo build --release --locked

# A single build is quicker without the bookkeeping for the next one.
test lint: export CARGO_INCREMENTAL = 0

# In each step, the second target has a low priority, and uses the CPU that the first leaves idle.
test:
	@scripts/install-tools build lint
	@$(MAKE) --no-print-directory --jobs 2 test-programs test-servers
	@$(MAKE) --no-print-directory --jobs 2 test-run lint-rust

test-programs:
	cargo test --locked --no-run

test-servers: lint-others
	@nice -n 19 scripts/install-registries

# Most tests wait for servers and timers, so three run for each core.
test-run:
	cargo test --locked -- --test-threads $$((3 * $$(nproc)))
	scripts/test-browser

# Side by side, since one mostly waits for downloads while the other compiles.
lint:
	@scripts/install-tools build lint
	@$(MAKE) --no-print-directory --jobs 2 lint-rust lint-others

lint-others:
	@scripts/install-tools test browser
	scripts/lint-scripts
	scripts/lint-js

# With the examples, `cargo doc` has the same features as clippy, and does not check the libraries again.
lint-rust:
	cargo fmt --check
	nice -n 19 cargo clippy --locked --all-targets --test interop -- --deny warnings
	RUSTDOCFLAGS="--deny warnings" nice -n 19 cargo doc --locked --no-deps --lib --examples

# `make interop SEED=7` generates other routes and requests, and `make interop RECORD=1` writes the record anew.
interop: target/spring/gateway.jar target/eureka/server.jar target/config-server/server.jar target/authorization-server/server.jar
	@scripts/install-tools build interop
	@scripts/install-model
	cargo test --locked --test interop -- --test-threads 1 --nocapture $(ONLY)
	$(if $(ONLY),,scripts/test-browser tests/browser/interop/*.test.js)

target/%/server.jar: $(shell find tests/interop/servers -type f)
	@scripts/install-tools interop
	mvn --quiet --batch-mode --file tests/interop/servers/$*/pom.xml package
	@touch $@

# `make bench ONLY="plain flood"` runs the races whose names hold one of those words.
bench: build target/spring/gateway.jar
	@scripts/install-tools bench
	cargo bench --locked --profile dev --bench race -- $(ONLY)

target/spring/gateway.jar: $(shell find benches/spring -type f)
	@scripts/install-tools interop
	mvn --quiet --batch-mode --file benches/spring/pom.xml package

# `make soak MINUTES=3` is the shortest.
soak: build
	@scripts/install-tools test
	TIDEGATE_BINARY=$(CURDIR)/target/release/tidegate cargo bench --locked --profile dev --bench soak -- $(MINUTES)

# Replaces release 0.1.0 with this build under load. `TIDEGATE_OLD_BINARY=/path/to/tidegate` saves building that release.
upgrade: build
	@scripts/install-tools test
	mkdir -p target/released
	git archive 0487e98 | tar -x -C target/released
	$(if $(TIDEGATE_OLD_BINARY),,cd target/released && cargo build --locked --target-dir target)
	TIDEGATE_BINARY=$(CURDIR)/target/release/tidegate TIDEGATE_OLD_SOURCE=$(CURDIR)/target/released \
	TIDEGATE_OLD_BINARY=$(abspath $(or $(TIDEGATE_OLD_BINARY),target/released/target/debug/tidegate)) \
	cargo bench --locked --profile dev --bench upgrade

# The admin API, and then the parsers and the HTTP/1 framing for `SECONDS` each. `ONLY=csv` picks one parser.
fuzz:
	cargo build --locked
	scripts/check-api
	@cargo fuzz --version >/dev/null 2>&1 || cargo install --locked cargo-fuzz
	cargo fuzz run --sanitizer none parsers -- -max_total_time=$(or $(SECONDS),300) -timeout=10 -max_len=600
	cargo fuzz run --sanitizer none framing -- -max_total_time=$(or $(SECONDS),300) -timeout=10 -max_len=300 -dict=fuzz/framing.dict

audit:
	@cargo deny --version >/dev/null 2>&1 || cargo install --locked cargo-deny
	cargo deny check $(ONLY)
