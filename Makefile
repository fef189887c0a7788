# Each target installs the programs that it needs; see tests/lab/install.sh.

# That folder holds only what PATH lacks, or has in a version that will not do.
export PATH := $(CURDIR)/target/tools/bin:$(PATH)
# KUBERNETES=1.31 runs any target on that version, and DEBIAN=sid on that suite's etcd and Prometheus.
PATH := $(if $(KUBERNETES),$(CURDIR)/target/tools/kubernetes-$(KUBERNETES)/bin:)$(PATH)
PATH := $(if $(DEBIAN),$(CURDIR)/target/tools/debian-$(DEBIAN)/bin:)$(PATH)

INSTALL := tests/lab/install.sh
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
HOST = $(shell rustc --print host-tuple)
BINARY = target/$(HOST)/release/stretchplane
PREFIX ?= $(HOME)/.cargo
DOCKER ?= docker
IMAGE ?= localhost/stretchplane:$(VERSION)
DIST := target/dist
# Where a release says that its image and its downloads are.
REPOSITORY ?= localhost/stretchplane
HOMEPAGE ?= https://example.com/stretchplane

.PHONY: help demo check test e2e cgroup-v2 alerts chaos histories soak lint binary install image crds dashboard bench bench-wrapper audit dist publish release-check tools

help: ## List these targets
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1\t/p' Makefile | expand -t 16

demo: ## Stretch an etcd over three real clusters, kill one, and undo a delete; KEEP=1 leaves them running; ENGINE=postgres
	@$(INSTALL) clusters pods $(filter postgres,$(ENGINE)) $(if $(KEEP),monitoring)
	@cargo test --locked --test demo

check: lint ## Run the lint, and the tests that need no cluster
	@$(INSTALL) older newer
	cargo test --locked --no-fail-fast --lib --test layout --test reference --test wrapper

test: tools ## Run every test that this machine can, but for the long ones with pods; ONLY=TEXT picks by name
	cargo test --locked --no-fail-fast -- $(ONLY)

e2e alerts chaos histories: export STRETCHPLANE_TEST_LONG := 1

e2e: tools ## Run all the tests that need pods, and so root; REDPANDA_IMAGE=NAME adds a real Redpanda
ifneq ($(REDPANDA_IMAGE),)
	$(DOCKER) image inspect $(REDPANDA_IMAGE) >/dev/null || $(DOCKER) pull $(REDPANDA_IMAGE)
	mkdir -p target && $(DOCKER) save $(REDPANDA_IMAGE) >target/redpanda-image.tar
endif
	cargo test --locked --test e2e -- $(ONLY)

cgroup-v2: binary ## Run a node, the operator and a broker under Debian's kernel, in QEMU
	@$(INSTALL) clusters pods dist vm
	tests/lab/vm.sh env STRETCHPLANE_TEST_VM=1 STRETCHPLANE_TEST_NO_SKIP=1 STRETCHPLANE_TEST_BINARY=$(CURDIR)/$(BINARY) \
		"$$(cargo test --locked --test e2e --no-run --message-format json | jq -r 'select(.target.name == "e2e").executable')"

alerts: tools ## Make each alert's fault on real clusters, and see a real Prometheus fire it
	STRETCHPLANE_TEST_ALERTS=1 cargo test --locked --test e2e -- alerts::firing

chaos: tools ## Mix faults and changes on real clusters for MINUTES=M, from SEED=N, and check the promises; ENGINE=postgres
	STRETCHPLANE_SEED=$(SEED) STRETCHPLANE_MINUTES=$(MINUTES) cargo test --locked --test e2e -- chaos::$(if $(filter postgres,$(ENGINE)),postgres,no_promise)

histories: tools ## Back random histories of a real etcd up, and restore their points: SEEDS=N of them from FIRST_SEED; ENGINE=postgres
ifeq ($(ENGINE),postgres)
	STRETCHPLANE_SEEDS=$(or $(SEEDS),5) STRETCHPLANE_FIRST_SEED=$(FIRST_SEED) cargo test --locked --test e2e -- postgres::histories::
else
	STRETCHPLANE_SEEDS=$(or $(SEEDS),500) STRETCHPLANE_FIRST_SEED=$(FIRST_SEED) STRETCHPLANE_POINTS=$(POINTS) \
		cargo test --locked --test light -- --test-threads=8 agent::histories::
endif

soak: ## Simulate faults, ONLY=consensus, planner, restores, maintenance or primary: SEEDS=N of them from FIRST_SEED, or replay SEED=N
	STRETCHPLANE_SEEDS=$(or $(SEEDS),100000) STRETCHPLANE_FIRST_SEED=$(FIRST_SEED) STRETCHPLANE_SEED=$(SEED) \
		cargo test --locked --lib $(if $(SEED),,--profile bench) -- --nocapture \
		$(foreach name,$(or $(ONLY),consensus planner restores maintenance primary),$(if $(filter restores maintenance,$(name)),planner::seeds::$(name),$(name)::seeds::random))

lint: ## Check formatting, Clippy, rustdoc, shell, workflows, Lua, the chart, and that the wrapper builds alone
	@$(INSTALL) clusters lint
	cargo fmt --check
	shellcheck .ci/run $$(find release src tests -name '*.sh')
	actionlint
	lua-language-server --check=docs --checklevel=Hint --logpath=target/lua --metapath=target/lua
	helm lint --strict --quiet chart --set member=east
	cargo clippy --locked --all-targets -- -D warnings
	RUSTDOCFLAGS="-D warnings" cargo doc --locked --no-deps --lib
	tests/wrapper-alone.sh

# Unpacked, the relocations are 2 MiB that every process reads as it starts. A glibc before 2.36 would not apply packed ones.
PACKED = $(shell getconf GNU_LIBC_VERSION | awk -F '[ .]' '$$3 >= 36 { print "-C link-arg=-Wl,-z,pack-relative-relocs" }')

binary: ## Build the static release binary
	RUSTFLAGS="-C target-feature=+crt-static $(PACKED)" cargo build --release --locked --target $(HOST)

install: binary ## Put that binary in PREFIX/bin, which is Cargo's by default
	install -D $(BINARY) $(PREFIX)/bin/stretchplane

image: binary ## Build the container image as target/stretchplane-image.tar, with no Docker
	release/image.sh target/stretchplane-image.tar $(BINARY) stretchplane $(IMAGE)
	@echo "Wrote $(IMAGE) to target/stretchplane-image.tar"

crds: ## Write the chart's copy of the CRDs, and the reference of their fields, again
	cargo run --quiet --locked -- crds >chart/files/crds.yaml.new
	mv chart/files/crds.yaml.new chart/files/crds.yaml
	STRETCHPLANE_TEST_REWRITE=1 cargo test --quiet --locked --test reference

dashboard: ## Write the chart's copy of the dashboard again
	cp docs/operator-grafana-dashboard.json chart/files/dashboard.json

# Make reads the prerequisites of every target, and the colons in a test's name would stop it there.
bench: ## Run the benchmarks; ONLY=NAME picks one, PARTS="A B" its parts
	@$(MAKE) --no-print-directory $(addprefix bench-,$(or $(ONLY),wrapper failover outage roll scale recovery postgres))

bench-wrapper:
	cargo bench --locked --bench wrapper

# These measure the binary that ships. The program that drives it needs no optimising, unless it answers for 3,000 brokers.
bench-%: binary
	@$(INSTALL) clusters $(if $(filter outage roll scale recovery postgres,$*),pods) $(if $(filter postgres,$*),postgres patroni) $(if $(filter recovery postgres,$*),stores)
	STRETCHPLANE_TEST_BINARY=$(CURDIR)/$(BINARY) cargo bench --locked --profile $(if $(filter scale,$*),bench,dev) --bench $* -- $(PARTS)

audit: ## Check the dependencies for advisories and licences
	@$(INSTALL) audit
	cargo deny --locked check

dist: binary ## Write the files of a release to target/dist
	@$(INSTALL) dist
	rm -rf $(DIST)
	release/pack.sh $(DIST) $(VERSION) $(BINARY)
	release/index.sh $(DIST) $(VERSION) $(REPOSITORY) $(HOMEPAGE)

publish: ## In the release workflow: sign and push what `make dist` has written for each processor
	@$(INSTALL) dist publish
	release/index.sh $(DIST) $(VERSION) $(REPOSITORY) $(HOMEPAGE)
	release/publish.sh $(DIST) $(VERSION) $(REPOSITORY)

release-check: dist tools ## Run each engine's main job with those files, the packaged crate and a git URL
	release/check.sh $(DIST) $(VERSION)

tools: ## Install what the tests need
	@$(INSTALL) clusters monitoring stores pods older newer patroni postgres release
