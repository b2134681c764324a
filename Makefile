# Every target does its own set-up: system packages, the virtual environment and the build.
PYTHON ?= python3
JOBS ?= $(shell nproc)
SANITIZERS ?= address,undefined
FUZZ_SECONDS ?= 600
BIN := .venv/bin
WITH_TOOLS = PATH="$(CURDIR)/$(BIN):$$PATH" CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS)
# Tests also wait, so there is one process more than cores.
PYTEST = $(BIN)/pytest --numprocesses $(shell expr $(JOBS) + 1) --maxprocesses 8 --dist loadfile
# Compiles while pip downloads.
COMPILE_AND = $(MAKE) --no-print-directory --jobs=2 compile
TEST_PACKAGES = .venv/dev.stamp .venv/bench.stamp
CPP_TESTS = ON
CPP_SOURCES = $(shell find csrc tests benchmarks workflows/heat/*.cpp -name '*.cpp' -o -name '*.hpp' -o -name '*.cu' -o -name '*.[ch]')

.PHONY: demo test test-full test-jitter sanitize fuzz soak bench lint format build clean
.PHONY: wheels wheel-check install-check planted-faults compile test-build

demo:
	+@$(COMPILE_AND) .venv/base.stamp CPP_TESTS=OFF
	$(BIN)/hetstage run workflows/gray-scott/workflow.yaml

test: test-build
	$(PYTEST) -m "not full"

test-full: test-build wheel-check
	scripts/system-packages $(PYTHON) full
	$(PYTEST)

test-jitter: test-build
	$(CC) -O2 -shared -fPIC tests/jitter.c -o build/jitter.so
	LD_PRELOAD="$(CURDIR)/build/jitter.so" $(PYTEST) -m "not full"

sanitize: .venv/tools.stamp
	$(WITH_TOOLS) scripts/sanitize "$(CURDIR)/$(BIN)/python" $(SANITIZERS)

fuzz: .venv/tools.stamp
	scripts/system-packages $(PYTHON) fuzz
	$(WITH_TOOLS) CXX=clang++-19 scripts/fuzz "$(CURDIR)/$(BIN)/python" $(FUZZ_SECONDS)

planted-faults: build
	$(BIN)/python tests/simulation/planted_faults.py

soak: build .venv/dev.stamp
	HETSTAGE_SOAK_ROUNDS=300 $(BIN)/pytest tests/stage/server/test_soak.py -rP

bench: build .venv/bench.stamp
	scripts/adios2-environment build/adios2
	-test -e build/redis || micromamba create -qy -p "$$PWD/build/redis" --override-channels -c conda-forge redis-server
	$(BIN)/python -m benchmarks $(BENCH)

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	@$(BIN)/clang-format --dry-run --Werror $(CPP_SOURCES)

format: .venv/dev.stamp
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format .
	@$(BIN)/clang-format -i $(CPP_SOURCES)

wheels:
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) scripts/wheels dist $(PYTHONS)

# For the oldest Python. Unoptimized, which takes half the time: the tests have an optimized build.
wheel-check:
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) BUILD_TYPE=None scripts/wheels build/wheel-check 3.10

install-check:
	scripts/system-packages $(PYTHON)
	CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS) scripts/check-install $(PYTHON) $(ROUTES)

build:
	+@$(COMPILE_AND) .venv/base.stamp

test-build:
	+@$(COMPILE_AND) $(TEST_PACKAGES)

# Python too, or with PYTHONDONTWRITEBYTECODE set every rank of every task would compile it anew.
compile: .venv/tools.stamp
	@$(BIN)/python -m compileall -q src
	@$(WITH_TOOLS) cmake -S . -B build/cmake -G Ninja --log-level=WARNING \
	    -DPython_EXECUTABLE="$(CURDIR)/$(BIN)/python" -DHETSTAGE_IN_PLACE=ON \
	    -DHETSTAGE_TESTS=$(CPP_TESTS) -DHETSTAGE_WERROR=$(if $(CI),ON,OFF) >/dev/null
	@$(BIN)/cmake --build build/cmake --parallel $(JOBS)

# pip would compile from nothing on every install, so here it only links the package in.
install = CMAKE_ARGS=-DHETSTAGE_METADATA_ONLY=ON $(BIN)/pip install --quiet --editable ".[$(1)]"

.venv/tools.stamp: scripts/system-packages
	scripts/system-packages $(PYTHON)
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet cmake ninja pybind11
	@touch $@

.venv/base.stamp: pyproject.toml | .venv/tools.stamp
	$(call install,mpich$(comma)analysis)
	@touch $@

.venv/%.stamp: .venv/base.stamp
	$(call install,$*)
	@touch $@

# Two pips must not write to one environment at once.
.venv/bench.stamp: | $(filter .venv/dev.stamp,$(MAKECMDGOALS))

clean:
	rm -rf .venv build dist src/*.egg-info src/hetstage/*.so src/hetstage/include src/hetstage/lib

comma := ,
