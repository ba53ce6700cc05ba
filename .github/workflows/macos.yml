# The GPU of a hosted runner is virtual, and too old a family for tilec, so there the device is the
# CPU. To test Metal, start this by hand with the label of a Mac of your own.
name: macOS

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
    inputs:
      runner:
        description: The label of the runner
        default: macos-15
      device:
        description: The device for the self-test
        default: auto

permissions:
  contents: read

jobs:
  test:
    runs-on: ${{ inputs.runner || 'macos-15' }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - name: Install the tools
        run: for tool in cmake micromamba; do command -v "$tool" || brew install "$tool"; done
      - name: Build
        run: make
      - name: Build the back end for llama.cpp
        run: make ggml LLAMA_PROGRAMS=test-backend-ops
      - name: Self-test
        env:
          MTL_DEBUG_LAYER: "1"
          TILEC_DEVICE: ${{ inputs.device || 'auto' }}
        run: build/tilec devices && build/tilec selftest
      - name: Test the back end
        env:
          GGML_BACKEND_PATH: build/ggml/libggml-tilec.so
          TILEC_DEVICE: ${{ inputs.device || 'cpu' }}
        run: build/ggml/bin/test-backend-ops -b TILEC0 -o RMS_NORM,SOFT_MAX,GET_ROWS
      - name: Test
        # Some tools exist only on Linux. With CI=true their tests would fail, and not be skipped.
        run: CI=false make test
