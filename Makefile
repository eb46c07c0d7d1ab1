# The front door. Each target sets up what it needs; CMakePresets.json has the builds themselves.

export PATH := $(CURDIR)/.env/bin:$(PATH)

# Named in full, since make may look for a program before it applies the PATH above.
BIN := .env/bin

CXX_FILES = $(shell find $(wildcard bench examples flink include packaging python src tests) -name '*.cc' -o -name '*.[ch]')
PYTHON_SOURCES = $(shell find $(wildcard bench examples packaging python tools) -name '*.py' -not -name conftest.py -not -path '*/tests/*')

# $(call build,PRESET,FOLDER,TARGETS) configures on first use. With no targets it builds them all.
define build
@test -f $(2)/build.ninja || $(BIN)/cmake --preset $(1) --log-level=WARNING
@$(BIN)/cmake --build --preset $(1) $(if $(3),--target $(3)) $(if $(JOBS),--parallel $(JOBS))
endef

.NOTPARALLEL:
.PHONY: tarn env all demo test test-cpp test-python test-races test-writers asan tsan lint \
        format python test-packages test-model test-seeds fuzz bench build/bin/tarn-bench \
        install clean help

tarn: env ## Build the command, build/bin/tarn (the default)
	$(call build,release,build,tarn-cli tarn-server)

env: ## Create or update the environment in .env/
	@sh tools/environment.sh

all: env ## Build the command, the tests and the benchmarks
	$(call build,release,build)

python: env ## Build the Python package and install it in .env/
	$(call build,release,build,tarn-python)
	@$(BIN)/cmake --install build --component python >/dev/null \
		--prefix "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')"

demo: tarn ## Run the main job on real data
	@$(BIN)/python examples/demo.py

test: test-cpp test-python test-races ## Run every test

test-cpp: all ## Run the C++ tests
	$(BIN)/ctest --preset release

test-python: all python ## Run the Python tests; ARGS goes to pytest
	$(BIN)/python -m pytest $(ARGS)

test-races: env ## Run the concurrency tests under ThreadSanitizer
	$(call build,tsan,build-tsan,lookup-test services-test engine-test logical-test metrics-test)
	GTEST_FILTER='*ConcurrencyTest*' $(BIN)/ctest --preset tsan --tests-regex '^(lookup|services|engine|logical|metrics)$$'

test-writers: tarn python ## Pause and kill 16 writers for DURATION seconds on disk, then on MinIO
	TARN_WRITERS_SECONDS=$(or $(DURATION),600) $(BIN)/python -m pytest -v -s tests/python/test_writers.py

.PHONY: test-mirror
test-mirror: tarn ## Kill a mirror KILLS times, by default 200, and restart its PostgreSQL
	TARN_MIRROR_KILLS=$(or $(KILLS),200) $(BIN)/python -m pytest tests/mirror/test_kills.py

.PHONY: test-catalog
test-catalog: tarn python ## Make COMMITS commits, by default 10000, by three engines through the REST catalog
	TARN_CATALOG_COMMITS=$(or $(COMMITS),10000) $(BIN)/python -m pytest -s tests/interop/flink/test_catalog.py -k three_engines

.PHONY: test-release
test-release: env ## Run release 0.1's own tests, from git's history, against this build
	$(call build,release,build,tarn-cli tarn-server tarn-python tarn-c)
	$(BIN)/python tools/release_tests.py $(ARGS)

.PHONY: test-zones
test-zones: tarn python ## Run the tests beside Java in three time zones, with Tarn in another
	set -e; ours=America/Los_Angeles; for theirs in UTC Asia/Shanghai America/Los_Angeles; do \
		TZ=$$ours TARN_PEER_ZONE=$$theirs $(BIN)/python -m pytest \
			$(or $(ARGS),tests/interop/test_*.py tests/interop/flink/test_*.py); \
		ours=$$theirs; \
	done

.PHONY: test-sql
test-sql: tarn ## Take turns with Flink SQL and Spark SQL on each kind of table
	TARN_SPARK_SQL=1 $(BIN)/python -m pytest tests/interop/flink/test_sql_kinds.py $(ARGS)

.PHONY: test-iceberg
test-iceberg: SEEDS = 20
test-iceberg: tarn python ## Read SEEDS random histories, by default 20, and TPC-H at scale 1 as Iceberg
	TARN_ICEBERG_SEEDS=$(SEEDS) TARN_TPCH_SCALE=1 $(BIN)/python -m pytest tests/interop/iceberg

test-model: env ## Check large instances of the commit protocol's model; needs spin
	@command -v spin >/dev/null || { echo "spin is missing: install Debian's package spin"; exit 1; }
	TARN_LARGE_MODEL=1 $(BIN)/python -m pytest tests/test_model.py --capture=no

SEEDS ?= 100000
test-seeds: env ## Run SEEDS seeds of the commit simulation, by default 100000
	$(call build,release,build,simulation-test)
	seq 1 5000 $(SEEDS) | TARN_LOG=error xargs -P $(or $(JOBS),$$(nproc)) -I FIRST sh -c \
		'left=$$(($(SEEDS) + 1 - FIRST)); TARN_SEEDS=FIRST:$$((left < 5000 ? left : 5000)) \
		build/bin/simulation-test --gtest_brief=1'

asan tsan: env ## Run all the C++ tests under a sanitizer
	$(call build,$@,build-$@,tarn_tests)
	$(BIN)/ctest --preset $@

fuzz: env ## Fuzz each parser for DURATION seconds, by default 600
	$(call build,asan,build-asan,tarn-fuzz)
	set -e; for target in $$(build-asan/bin/tarn-fuzz); do corpus=build-asan/corpus/$$target; \
		build-asan/bin/tarn-fuzz -max_total_time=$(or $(DURATION),600) -timeout=20 \
			-artifact_prefix=$$corpus/ $$corpus; \
	done

.PHONY: dist wheel archive jar test-flink test-sources
dist: wheel archive jar ## Build the three self-contained packages in dist/

wheel archive jar: env
	$(call build,release,build,build.ninja)
	@$(if $(JOBS),CMAKE_BUILD_PARALLEL_LEVEL=$(JOBS)) $(BIN)/python tools/dist.py $@ --output "$${DIST:-dist}"

test-packages: tarn dist ## Use each of those in a root that has little but an old glibc
	TARN_PACKAGES=1 $(BIN)/python -m pytest tests/interop/packages $(ARGS)

test-sources: env ## Install from git with pip, and build the conda package; each compiles afresh
	sh tools/try_sources.sh $(ARGS)

test-flink: tarn ## Run all tests of the Flink connector, the long ones too
	TARN_FLINK=1 $(BIN)/python -m pytest tests/interop/flink/connector $(ARGS)

lint: env ## Check formatting, then run ruff, mypy, javac and clang-tidy
	@echo "clang-format --dry-run" && $(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	@echo "mypy" && $(BIN)/mypy $(PYTHON_SOURCES)
	$(call build,release,build,build.ninja)
	$(BIN)/python tools/java_code.py lint
	$(BIN)/python tools/tidy.py

format: env ## Format the C++, the Python and the Java
	@$(BIN)/clang-format -i $(CXX_FILES)
	@$(BIN)/ruff check --quiet --select I --fix .
	@$(BIN)/ruff format --quiet .
	@$(BIN)/python tools/java_code.py format

build/bin/tarn-bench: env
	$(call build,release,build,tarn-bench)

bench: build/bin/tarn-bench ## Run the benchmarks, each beside its peers; ARGS names some
	build/bin/tarn-bench $(or $(ARGS),all)

PREFIX ?= $(HOME)/.local
install: tarn ## Install the command, the libraries and their headers under PREFIX
	$(call build,release,build,tarn-c)
	$(BIN)/cmake --install build --prefix "$(PREFIX)"

clean: ## Remove the builds and keep the environment
	rm -rf build build-debug build-asan build-tsan

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z].*## / { printf "  %-12s %s\n", $$1, $$2 }' $(firstword $(MAKEFILE_LIST))
