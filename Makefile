# make build      the command and libraries, in target/release, with the openib binding that suits this machine
# make install    the command, libraries, header, package files and manual, under PREFIX (default /usr/local)
# make run        check a job of four ranks, one of which loses its best transport
# make demo       run an MPI program on two rails, pull one, see it named, repair it and drain it
# make run-rdma   show the fallback from RDMA to TCP on real verbs, in a guest
# make test       every test, the Python package's included; TIERS="host netns" narrows the scenarios
# make test-mpi   the provider at length: fabtests, MPICH's and mpi4py's tests and NWChem, on each runtime
# make test-torch   PyTorch's own suite beside Gloo, training through each fault, PyTorch 2.13, and RDMA
# make show-mpi   HPC Challenge under failing rails, on the provider and on stock Open MPI
# make test-packaging   build from `cargo install --git`, `cargo package` and `pip install`, and check each
# make fuzz       each fuzz target for five minutes
# make api        rewrite bml.h and the listings in api/
# make bench      the benchmarks, beside Open MPI
# make simulate   SEEDS=n runs of the protocols under simulated faults, or SEED=n for one with a trace
# make explore    every interleaving of wire-up, within wide bounds
# make planted-bugs  show that the simulator catches bugs
# make lint       rustfmt, clippy, rustdoc, shellcheck, ruff, mypy and the listings in api/
#
# Each installs the system packages that it lacks, and says so first.
# OPENIB=openib, OPENIB=openib-dlopen or OPENIB= overrides the choice of binding.

CARGO ?= cargo
TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))

# Recipes expand this after their prerequisites, so it sees the packages just installed.
OPENIB ?= $(shell scripts/openib-feature)
FEATURES = $(addprefix --features ,$(OPENIB))

# Cargo allows no hyphen in a library's name, and libfabric looks for this one.
link_provider = ln -sf libbml_provider.so $(TARGET)/$(1)/libbml-fi.so

SHELL_SCRIPTS = $(shell git grep -lE '^.(!.*\b(ba)?sh$$| shellcheck shell=)' -- ':!*.md' ':!*.rs')
PYTHON_SCRIPTS = $(shell git grep -lE '^.!.*\bpython3$$' -- ':!*.md' ':!*.py')
PYTHON_FILES = $(shell git ls-files '*.py' '*.pyi') $(PYTHON_SCRIPTS)
UNTYPED_PYTHON = tests/% bml-py/tests/%

PYTHON ?= python3
VENV = $(TARGET)/venv

PREFIX ?= /usr/local

# Crates with workspaces of their own, which build with this one's versions of their dependencies.
OUTSIDE = --manifest-path examples/btl-unix/Cargo.toml --target-dir $(TARGET)
FUZZ = --manifest-path fuzz/Cargo.toml --target-dir $(TARGET)/fuzz-lint

.PHONY: build install run demo run-rdma test test-build test-cargo test-packaging test-mpi test-torch show-mpi fuzz api
.PHONY: bench simulate simulate-check simulate-collectives explore planted-bugs lint clean
.NOTPARALLEL:

build: packages-build packages-openib
	$(CARGO) build --release -p bml-cli -p bml-ffi -p bml-ofi -p bml-preload -p bml-require $(FEATURES)
	$(call link_provider,release)

# FROM=target/release installs what is built already, so that root needs no cargo.
install: $(if $(FROM),,build)
	@PREFIX="$(PREFIX)" LIBDIR="$(LIBDIR)" DESTDIR="$(DESTDIR)" scripts/install "$(or $(FROM),$(TARGET)/release)"

# These build only what they run, in target/quick. RDMA is left out where it is not shown, since
# its binding needs clang.
run: packages-build
	$(CARGO) build --profile quick -p bml-cli
	$(TARGET)/quick/bml check -n 4 --mca btl ^openib --mca bml_inject sm:add_procs@2

demo: packages-build packages-demo
	$(CARGO) build --profile quick -p bml-cli -p bml-ofi -p bml-preload
	scripts/demo $(TARGET)/quick

run-rdma: packages-qemu guest-image packages-build packages-openib
	$(CARGO) build --profile quick -p bml-cli $(FEATURES)
	tests/rdma-guest scripts/show-fallback $(TARGET)/quick/bml

# A machine that cannot boot the guest says so before anything is compiled.
.PHONY: guest-image
guest-image:
	tests/rdma-guest -p

test-build: packages-build packages-openib packages-test packages-guest examples/btl-unix/Cargo.lock venv
	$(CARGO) build --workspace --all-targets $(FEATURES)
	$(call link_provider,debug)
	$(call stage_python,debug)
	$(if $(filter openib,$(OPENIB)),$(MAKE) --no-print-directory $(call shim_in,debug))

# Without Python 3.11 the other tests still run, and the package's say that they skipped.
has_python = $(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))'
stage_python = if [ -e $(VENV)/installed ]; then $(VENV)/bin/python scripts/stage-python $(TARGET)/$(1); fi

.PHONY: venv
venv: packages-python
	@if $(has_python); then $(MAKE) --no-print-directory -s $(VENV)/installed; \
	else echo "The Python package needs Python 3.11 or later; name one with PYTHON=." >&2; fi

$(VENV)/installed: bml-py/requirements-dev.txt
	echo "Installing $< in $(VENV)." >&2
	$(PYTHON) -m venv --clear $(VENV)
	$(VENV)/bin/python -m pip install --quiet --requirement $<
	touch $@

# The adapter models and their self-test are built here, since a compiler is slow in the guest.
shim_in = $(TARGET)/$(1)/libverbs-model.so $(TARGET)/$(1)/verbs-model-probe
SHIM_CC = mkdir -p $(@D) && cc -O2 -g -Wall -Wextra -Werror -pthread -o $@

.PHONY: shim
shim: $(call shim_in,debug) $(call shim_in,release)

%/libverbs-model.so: $(wildcard tests/shim/*.[ch])
	$(SHIM_CC) -shared -fPIC -Wl,-z,defs $(filter %.c,$^) -ldl

%/verbs-model-probe: tests/shim/probe/probe.c
	$(SHIM_CC) $< -lrdmacm -libverbs

test-cargo: test-build
	status=0; \
	$(CARGO) test --workspace --no-fail-fast $(FEATURES) || status=1; \
	$(CARGO) test $(OUTSIDE) --no-fail-fast && exit $$status

# The scenarios run even if a cargo test fails, so that one run shows every failure.
test: test-build
	status=0; \
	$(MAKE) --no-print-directory --old-file=test-build test-cargo || status=1; \
	BML_BIN=$(TARGET)/debug tests/run $(TIERS) && exit $$status

test-mpi: packages-mpi build
	status=0; for script in tests/mpi/extra/*.sh; do \
	  BML_BIN=$(TARGET)/release tests/run $$script || status=1; \
	done; exit $$status

test-torch: test-build
	status=0; for tests in torch tests/torch/extra/*.sh; do \
	  BML_BIN=$(TARGET)/debug tests/run $$tests || status=1; \
	done; \
	TORCH= TORCH_VERSION=2.13 BML_BIN=$(TARGET)/debug tests/run torch && exit $$status

show-mpi: packages-mpi build
	BML_BIN=$(TARGET)/release VERBOSE=1 tests/mpi/hpcc.sh rails_fail stock_down stock_drop stock_reset

test-packaging: packages-build packages-openib packages-test packages-python
	tests/packaging $(TARGET)/packaging $(FEATURES)
	PYTHON=$(PYTHON) tests/packaging-python $(TARGET)/packaging

fuzz: packages-fuzz fuzz/Cargo.lock
	fuzz/run

api: packages-build packages-openib
	BML_UPDATE_API=1 $(CARGO) test -p bml-ffi --test header
	$(CARGO) run -p bml-api -- write $(OPENIB)

%/Cargo.lock: Cargo.lock
	cp $< $@

bench: packages-build packages-openib packages-bench venv
	$(CARGO) build --release --workspace $(FEATURES)
	$(call stage_python,release)
	$(call link_provider,release)
	$(if $(filter openib,$(OPENIB)),$(MAKE) --no-print-directory $(call shim_in,release))
	set -e; for script in tests/bench/*.sh; do BML_BIN=$(TARGET)/release $$script; done

SEEDS ?= 100000
THREADS ?= $(shell nproc)
simulate: packages-build
	BML_SIM_SEEDS=$(SEEDS) BML_SIM_FIRST=$(FIRST) BML_SIM_SEED=$(SEED) BML_SIM_THREADS=$(THREADS) \
	  $(CARGO) test --profile simulate -p bml-sim --lib every_invariant_holds -- --nocapture

simulate-check: packages-build
	BML_SIM_SEED=$(SEED) $(CARGO) test --profile simulate -p bml-sim --lib named_among_a_thousand_ranks -- --ignored --nocapture

simulate-collectives: packages-build
	BML_SIM_SEED=$(SEED) $(CARGO) test --profile simulate -p bml-sim --lib does_so_on_a_thousand_ranks -- --ignored --nocapture

explore: packages-build
	$(CARGO) test --profile simulate -p btl-core --lib explore -- --include-ignored --nocapture

planted-bugs: packages-build
	CARGO=$(CARGO) scripts/planted-bugs

# `openib` is linted only where it builds; `openib-dlopen` builds wherever either does.
lint: packages-build packages-openib packages-lint examples/btl-unix/Cargo.lock fuzz/Cargo.lock lint-python
	$(CARGO) fmt --all --check
	shellcheck --external-sources $(SHELL_SCRIPTS)
	set -e; for feature in '' $(if $(OPENIB),$(sort $(OPENIB) openib-dlopen)); do \
	  $(CARGO) clippy --workspace --all-targets --features "$$feature" -- -D warnings; \
	done
	$(CARGO) fmt --check --manifest-path examples/btl-unix/Cargo.toml
	$(CARGO) clippy $(OUTSIDE) --all-targets -- -D warnings
	$(CARGO) fmt --check --manifest-path fuzz/Cargo.toml
	RUSTFLAGS='--cfg fuzzing' $(CARGO) clippy $(FUZZ) --no-default-features -- -D warnings
	RUSTDOCFLAGS='-D warnings' $(CARGO) doc --workspace --no-deps $(FEATURES)
	$(CARGO) run -p bml-api -- check $(OPENIB)

.PHONY: lint-python
lint-python: venv
	$(VENV)/bin/ruff check $(PYTHON_FILES)
	$(VENV)/bin/ruff format --check $(PYTHON_FILES)
	$(VENV)/bin/mypy $(filter-out $(UNTYPED_PYTHON),$(PYTHON_FILES))

clean:
	$(CARGO) clean

# Without a package the work goes on as far as it can: no openib, or tests that say they skipped.
# A conflict with an installed one is the user's to settle, so that stops it.
packages-%:
	@scripts/packages $* || { [ $$? != 3 ] && [ "$$CI" != true ]; }
