# Each target installs its dependencies in .venv. The prerequisites are Python 3.11+ and Rust 1.89+.
PYTHON ?= python3
export VIRTUAL_ENV := $(CURDIR)/.venv
BIN := $(VIRTUAL_ENV)/bin
export PYO3_PYTHON := $(BIN)/python
PYTEST := "$(BIN)/pytest" -q -n auto --dist worksteal

.PHONY: demo update-tutorials docs test test-slow test-lowest test-newest test-snakemake lint bench build install-test

demo: build
	rm -rf build/demo
	"$(BIN)/genekin" simulate time_course --out build/demo --quiet
	cd build/demo && "$(BIN)/genekin" auto counts.tsv --samples samples.tsv --gene-sets gene_sets.gmt
	@echo "Open build/demo/results/report.html"

# Rewrite the outputs and figures that the README and the tutorials show. It needs Chromium.
update-tutorials: build .venv/group-test
	"$(BIN)/python" tests/tutorial_runner.py $(PAGES)

# Any warning, such as a broken link or anchor, fails the build.
docs: build .venv/group-docs
	rm -rf build/site build/doctrees
	"$(BIN)/sphinx-build" -q --fail-on-warning -c docs/_sphinx -d build/doctrees . build/site
	@echo "Open build/site/index.html"

test: build .venv/group-test
	$(PYTEST) -m "not slow"
	cargo test --locked -p genekin-kernel

test-slow: build .venv/group-test
	$(PYTEST) -m slow

test-snakemake: build .venv/group-test .venv/snakemake/installed
	SNAKEMAKE="$(VIRTUAL_ENV)/snakemake/bin/snakemake" "$(BIN)/pytest" -q tests/test_snakemake.py

.venv/snakemake/installed: pyproject.toml | .venv/pyvenv.cfg
	$(PYTHON) -m venv --without-pip .venv/snakemake
	"$(BIN)/pip" --python .venv/snakemake install -q --group snakemake
	touch $@

# Run the Python tests with the oldest numpy and pandas that pyproject.toml allows, or the newest.
VERSIONS_lowest := numpy==1.26.0 pandas==2.2.0 anndata
# anndata is omitted, since it can pin an older pandas.
VERSIONS_newest := numpy pandas
test-lowest test-newest: test-%: .venv/group-build
	set -e; temp_directory=$$(mktemp -d); trap 'rm -rf "$$temp_directory"' EXIT; \
	"$(BIN)/maturin" build --locked --release --out "$$temp_directory"; $(PYTHON) -m venv "$$temp_directory/venv"; \
	"$(BIN)/pip" --python "$$temp_directory/venv" install -q "$$temp_directory"/*.whl --group test-core $(VERSIONS_$*); \
	"$$temp_directory/venv/bin/pip" freeze | grep -E '^(numpy|pandas)='; "$$temp_directory/venv/bin/pytest" -q

lint: build .venv/group-lint
	"$(BIN)/ruff" check
	"$(BIN)/ruff" format --check
	"$(BIN)/mypy"
	"$(BIN)/lint-imports" --no-cache
	cargo fmt --check
	cargo clippy --locked --workspace --all-targets -- -D warnings

# Run every benchmark, or with ROWS="kmeans ward" only the matching peer comparisons.
bench: build .venv/group-bench
	"$(BIN)/python" benchmarks/run.py $(ROWS)
ifndef ROWS
	"$(BIN)/python" benchmarks/sweep.py
	"$(BIN)/python" benchmarks/sweep.py --run
	"$(BIN)/python" benchmarks/accuracy.py --repeats 5
	"$(BIN)/python" benchmarks/interrupts.py
endif

build: .venv/group-build
	"$(BIN)/maturin" develop --locked

install-test: .venv/group-build
	PATH="$(BIN):$$PATH" .ci/install-test

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv
	"$(BIN)/python" -m pip install -q 'pip>=25.1' || { rm $@; false; }

.venv/group-%: pyproject.toml | .venv/pyvenv.cfg
	"$(BIN)/python" -m pip install -q --group $*
	touch $@
