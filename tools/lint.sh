#!/usr/bin/env bash
# Runs every formatter and linter, and fails if any objects. With --fix, only formats.
# `make lint` and `make format` first install the tools and configure build/.
set -uo pipefail
cd "$(dirname "$0")/.." || exit

files() { git ls-files -z --cached --others --exclude-standard -- "$@"; }

if [ "${1:-}" = --fix ]; then
    files '*.[ch]' | xargs -0 clang-format -i && ruff check --quiet --select I --fix && ruff format
    exit
fi

# The mocks of the drivers are compiled against the official headers.
toolkit=$(dirname "$(realpath "$(command -v ptxas)")")/..
cuda_headers=()
for folder in "$toolkit"/include "$toolkit"/targets/*/include; do
    cuda_headers+=("--extra-arg=-isystem$folder")
done

llama=$PWD/.tools/llama.cpp

# One file to a process: clang-tidy 14 misjudges va_list in any but the first.
tidy() {
    xargs -0 -n 1 -P "$(getconf _NPROCESSORS_ONLN)" clang-tidy --quiet -p build \
        "--extra-arg=-I$PWD/src" "--extra-arg=-I$PWD/include" "--extra-arg=-isystem$PWD/.tools/vulkan/include" \
        "--extra-arg=-idirafter$PWD/.tools/torch/include" \
        "--extra-arg=-isystem$llama/include" "--extra-arg=-isystem$llama/ggml/include" \
        "${cuda_headers[@]}" 2>&1 | sed '/ warnings* generated\.$/d'
}

failed=()
files '*.[ch]' | xargs -0 clang-format --dry-run --Werror || failed+=(clang-format)
ruff format --check --quiet || failed+=("ruff format")
ruff check --quiet || failed+=("ruff check")
files '*.py' ':!tests' | xargs -0 mypy || failed+=(mypy)
files '*.c' | tidy || failed+=(clang-tidy)

for name in "${failed[@]}"; do echo "lint: $name failed" >&2; done
[ ${#failed[@]} -eq 0 ]
