# Shortcuts over CMake and the scripts. docs/development.md describes them.

MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
ARGS ?=
TARGETS ?= programs
PREFIX ?= /usr/local
FUZZ_SECONDS ?= 600
FUZZERS ?=
# One job a core, and no more than there are gigabytes for.
JOBS ?= $(shell awk -v n=$$(nproc) '/MemTotal/ {m = int($$2 / 1200000); print (m < 1 ? 1 : m < n ? m : n)}' /proc/meminfo)
export MODEL

BUILD = cmake --build --preset release --parallel $(JOBS)
# Those with threads and without gRPC, whose packaged build ThreadSanitizer cannot see into.
TSAN_TESTS = engine_test grammar_test routing_test worker_test

.PHONY: programs run install package test asan tsan fuzz lint format benchmark gpu-bundle configure clean
.NOTPARALLEL:

programs: configure
	$(BUILD) --target $(TARGETS)

run: programs
	exec build/bin/sluice serve "$$MODEL" $(ARGS)

install: configure
	$(BUILD) --target installed
	cmake --install build --strip --prefix "$(PREFIX)"

package: configure
	scripts/setup.sh package
	$(BUILD) --target installed
	cpack --config build/CPackConfig.cmake

test: configure
	scripts/setup.sh test
	$(BUILD)
	scripts/test.sh

asan: configure
	scripts/setup.sh test
	cmake --preset asan
	cmake --build --preset asan --parallel $(JOBS)
	scripts/test.sh asan

tsan: configure
	cmake --preset tsan
	cmake --build --preset tsan --parallel $(JOBS) --target $(TSAN_TESTS)
	set -e; for test in $(TSAN_TESTS); do build-tsan/tests/$$test --gtest_brief=1; done

fuzz: configure
	scripts/setup.sh fuzz
	cmake --preset fuzz
	cmake --build --preset fuzz --parallel $(JOBS)
	scripts/fuzz.sh $(FUZZ_SECONDS) $(JOBS) $(FUZZERS)

lint: configure
	scripts/setup.sh lint
	$(BUILD) --target sluice_stubs
	scripts/lint.sh $(JOBS)

format:
	scripts/setup.sh lint
	scripts/lint.sh --fix

benchmark: programs
	scripts/benchmark.py $(ARGS)

gpu-bundle: configure
	scripts/setup.sh bundle
	$(BUILD) --target gpu_bundle

configure:
	@scripts/setup.sh build
	@scripts/configure.sh

clean:
	rm -rf build build-debug build-asan build-tsan build-fuzz
