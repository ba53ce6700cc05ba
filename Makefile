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

.PHONY: all demo metal-standin ggml chat tools test test-missed spills sanitize fuzz lint reference format bench clean

all:
	$(call build,build)

demo: all
	build/examples/demo

metal-standin: all
	cmake --build build -j $(JOBS) --target metal-standin

# Only a llama.cpp that loads its back ends (GGML_BACKEND_DL) always looks at GGML_BACKEND_PATH.
LLAMA = .tools/llama.cpp
LLAMA_PROGRAMS = llama-completion llama-bench llama-batched-bench llama-perplexity llama-quantize \
                 test-backend-ops test-llama-archs
LLAMA_OPTIONS = -DCMAKE_BUILD_TYPE=Release -DLLAMA_OPENSSL=OFF -DLLAMA_BUILD_SERVER=OFF \
                -DLLAMA_BUILD_APP=OFF -DLLAMA_BUILD_EXAMPLES=OFF -DLLAMA_USE_PREBUILT_UI=OFF \
                -DGGML_METAL=OFF -DGGML_BLAS=OFF -DCMAKE_BUILD_RPATH_USE_ORIGIN=ON \
                -DGGML_BACKEND_DL=ON -DGGML_NATIVE=OFF -DCMAKE_C_FLAGS=-march=native \
                -DCMAKE_CXX_FLAGS=-march=native

ggml:
	tools/get-llama-cpp.sh
	$(call build,build,-DTILEC_GGML=$(CURDIR)/$(LLAMA)) --target ggml-tilec-bundle
	cmake -S $(LLAMA) -B build/ggml --log-level=ERROR $(LLAMA_OPTIONS) $(LLAMA_FLAGS)
	cmake --build build/ggml -j $(JOBS) --target $(LLAMA_PROGRAMS)

# llama.cpp's converter needs PyTorch, which `tools` installs only where there is conda.
chat: all ggml tools
	python3 -c 'import torch' 2>/dev/null || python3 -m pip install torch
	python3 tools/gguf_model.py build/ggml/SmolLM2-360M-Instruct-Q4_K_M.gguf
	GGML_BACKEND_PATH=build/ggml/libggml-tilec.so TILEC_DEVICE=$${TILEC_DEVICE:-$$(build/tilec devices | cut -d' ' -f1 | head -1)} \
	    build/ggml/bin/llama-completion -m build/ggml/SmolLM2-360M-Instruct-Q4_K_M.gguf -cnv

tools:
	tools/install-tools.sh

test: tools
	$(call build,build,$(FOR_TESTS))
	$(PYTEST)

# The tests that the last run skipped for lack of a tool. Status 5 means that there were none.
test-missed: tools
	$(PYTEST) --missed || [ $$? = 5 ]

# After `make ggml`.
spills: tools
	python3 bench/vendors.py --spills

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
	tools/get-llama-cpp.sh
	cmake -S . -B build --log-level=WARNING $(FOR_TESTS) -DTILEC_GGML=$(CURDIR)/$(LLAMA)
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
