PYTHON ?= python3
BACKEND ?= folder
BIN := .venv/bin
UV := UV_SYSTEM_CERTS=1 $(BIN)/uv
ON_CLUSTERS := $(BIN)/pytest -q -n 3 --maxschedchunk=1 --durations=10
# The tests start the command hundreds of times, and each start would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo check test test-all faults bench bench-backups bench-designer bench-generated docs surface screenshot lock

demo: $(BIN)/stackwire  ## Deploy examples/hello to the sandbox
	$(BIN)/stackwire run-graph examples/hello --sandbox --yes

check: $(BIN)/stackwire  ## Lint, types, layers and the tests that need no cluster
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -m "not cluster" -n 2

test: check  ## Also the main paths and the tests of data loss, on the real engine and a real cluster
	$(BIN)/stackwire doctor --install
	$(ON_CLUSTERS) -m "cluster and not heavy"

test-all: $(if $(AREA),$(BIN)/stackwire,test)  ## Also the heavy tests. With AREA=NAME, only that area's
	$(ON_CLUSTERS) -m heavy --dist=loadgroup $(if $(AREA),--area=$(AREA))

faults: $(BIN)/stackwire  ## Runs that are killed, 500 random edits under API faults, and 300 steps on real data
	$(BIN)/python -m tests.campaign.kills 100 1 $(BACKEND)
	$(BIN)/python -m tests.campaign objects --backend $(BACKEND)
	$(BIN)/python -m tests.campaign data --backend $(BACKEND)

bench: $(BIN)/stackwire  ## Time Stackwire beside its peers, and as graphs grow
	$(BIN)/python -m benchmarks.speed $(PARTS)

bench-backups: $(BIN)/stackwire  ## Time backups and restores beside pg_dump and restic
	$(BIN)/python -m benchmarks.backups

bench-designer: $(BIN)/stackwire  ## How legible and quick the designer is. MANIFESTS=FOLDER adds one
	$(BIN)/python -m benchmarks.designer $(MANIFESTS)

bench-generated: $(BIN)/stackwire  ## What all of AWS's units cost `check` and the palette
	$(BIN)/python -m benchmarks.generated

docs: $(BIN)/stackwire  ## Generate the reference pages from the declarations
	$(BIN)/python -m scripts.reference

surface: $(BIN)/stackwire  ## Add new public names to tests/release/surface.txt
	$(BIN)/python -m scripts.surface

screenshot: $(BIN)/stackwire  ## Deploy an example to a sandbox, and record the README's pictures
	$(BIN)/python -m scripts.screenshot

lock: $(BIN)/uv  ## Update the pinned dependencies
	$(UV) pip compile -q pyproject.toml --group dev --universal --python-version 3.11 \
		--no-header --no-annotate -o requirements.lock

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q uv

$(BIN)/stackwire: pyproject.toml requirements.lock | $(BIN)/uv
	$(UV) pip install -q --python $(BIN)/python --compile-bytecode -r requirements.lock
	$(UV) pip install -q --python $(BIN)/python --no-deps --no-build-isolation -e .
	touch $@
