# CMake does the building; this file only names the usual jobs. docs/testing.md describes them.

JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
export PATH := $(CURDIR)/.tools/venv/bin:$(CURDIR)/.tools/conda/bin:$(PATH)
# With the default shell, macOS's old make would look for commands on the PATH that it started with.
SHELL := /usr/bin/env sh
MAKEFLAGS += --no-print-directory
# The tests start hundreds of Pythons, which would each compile what they import.
unexport PYTHONDONTWRITEBYTECODE

WERROR ?= $(if $(filter true,$(CI)),ON,OFF)
FOR_TESTS = -DTILEC_TESTS=ON -DTILEC_WERROR=$(WERROR)
# With groups, xdist would give a test that ended one worker to the next, again and again.
PYTEST = python3 -m pytest -q -n $(JOBS) --dist loadgroup --max-worker-restart 0 $(PYTEST_FLAGS)
SANITIZED = conformance c fuzz compiler/test_language.py compiler/test_language_errors.py \
            compiler/test_gpu_lowering.py runtime/test_graphs.py runtime/test_library.py \
            runtime/test_tuner.py drivers/test_metal.py cli/test_command.py cli/test_npy.py \
            cli/test_search_command.py python/test_calls.py python/test_arrays.py

# $(call build,FOLDER,CMAKE OPTIONS)
build = cmake -S . -B $(1) --log-level=WARNING $(2) && cmake --build $(1) -j $(JOBS)

.PHONY: all demo metal-standin tools test test-missed sanitize fuzz lint reference format bench clean

all:
	$(call build,build)

demo: all
	build/examples/demo

metal-standin: all
	cmake --build build -j $(JOBS) --target metal-standin

tools:
	tools/install-tools.sh

test: tools
	$(call build,build,$(FOR_TESTS))
	$(PYTEST)

# The tests that the last run skipped for lack of a tool. Status 5 means that there were none.
test-missed: tools
	$(PYTEST) --missed || [ $$? = 5 ]

# Python must load ASan before the library, and leaks by design. tests/conftest.py keeps both
# settings from the programs that the tests start.
sanitize: tools
	$(call build,build/sanitize,$(FOR_TESTS) -DTILEC_SANITIZE=ON -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS=-O1 \
	    -DTILEC_METAL_CACHE=$(CURDIR)/build/metal-cache)
	TILEC_BUILD=build/sanitize LD_PRELOAD=$$($(CC) -print-file-name=libasan.so) \
	    ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
	    $(PYTEST) --sanitized $(SANITIZED:%=tests/%)

FUZZ_SECONDS ?= 600
fuzz: tools
	$(call build,build/fuzz,-DCMAKE_C_COMPILER=clang -DTILEC_FUZZ=ON -DTILEC_SANITIZE=ON \
	    -DTILEC_BASELINE=OFF -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS=-O1) --target fuzzers
	TILEC_BUILD=build/fuzz PYTHONPATH=tests:tests/support python3 -m fuzz $(FUZZ_SECONDS) $(FUZZERS)

lint: tools
	cmake -S . -B build --log-level=WARNING $(FOR_TESTS)
	tools/lint.sh

reference: tools
	python3 tools/reference.py

format: tools
	tools/lint.sh --fix

bench: all tools
	build/bench/compile
	python3 bench/limits.py
	build/bench/launch
	python3 bench/cpu.py
	python3 bench/llm.py
	if build/tilec devices | grep -q '^cuda'; then $(PYTHON_WITH_TORCH) bench/gpu.py && \
	    $(PYTHON_WITH_TORCH) bench/ready.py && \
	    $(PYTHON_WITH_TORCH) bench/launch.py; fi
	if [ $$(build/tilec devices | grep -Ec '^(cuda|vulkan):0 .*NVIDIA') = 2 ]; then \
	    $(PYTHON_WITH_TORCH) bench/vulkan.py; fi

# The GPU's peers come from the user's own PyTorch, which is too large to install here.
bench: PYTHON_WITH_TORCH ?= PATH="$${PATH\#*:}" python3

clean:
	rm -rf build
