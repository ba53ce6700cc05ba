#!/usr/bin/env bash
# Installs what the tests and the linters need into .tools/, and nothing anywhere else.
#
# Python packages go into a virtual environment. A program or library that the system lacks comes
# from conda-forge. If that fails, the tests that need it say so: they skip, or in CI they fail.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=$PWD/.tools

# Beside conda's work, as each keeps only one core busy.
if ! cmp -s tools/requirements.txt "$tools/venv/requirements.txt"; then
    echo "Installing Python packages into .tools/venv"
    [ -x "$tools/venv/bin/pip" ] || python3 -m venv "$tools/venv"
    "$tools/venv/bin/pip" install --quiet --disable-pip-version-check -r tools/requirements.txt
    cp tools/requirements.txt "$tools/venv/"
fi &
python_packages=$!

PATH=$tools/conda/bin:$PATH
has() { command -v "$1" >/dev/null; }
is_version_14() { has "$1" && [[ $("$1" --version) == *"version 14."* ]]; }
has_toolkit() {
    has ptxas || return 1
    local prefix
    prefix=$(dirname "$(command -v ptxas)")/..
    [ -f "$prefix/include/cuda.h" ] || compgen -G "$prefix/targets/*/include/cuda.h" >/dev/null
}

# install FOLDER PACKAGE...
install() {
    local folder=$1 verb=create conda
    shift
    [ $# -gt 0 ] || return 0
    conda=$(type -P micromamba mamba conda | head -n 1) || true
    if [ -z "$conda" ]; then
        echo "Without micromamba, mamba or conda, these cannot be installed: $*" >&2
        return
    fi
    echo "Installing $* into .tools/$folder"
    [ ! -d "$tools/$folder/conda-meta" ] || verb=install
    CONDA_PKGS_DIRS=$tools/downloads "$conda" $verb --quiet --yes --prefix "$tools/$folder" \
        --override-channels --channel conda-forge "$@" ||
        echo "These could not be installed: $*" >&2
}

packages=()
# A system's own are rarely new enough for the latest extensions.
[ -x "$tools/conda/bin/spirv-val" ] || packages+=("spirv-tools>=2026.2" "spirv-headers>=1.4.350")
has clang || packages+=(clang=14)
is_version_14 clang-format || packages+=(clang-format=14)
is_version_14 clang-tidy || packages+=(clang-tools=14)
if [ "$(uname -s)" = Linux ]; then
    has_toolkit || packages+=(cuda-nvcc-tools=13 cuda-cudart-dev=13)
    has zig || packages+=(zig=0.15)
fi
if [ "$(uname -sm)" = "Linux x86_64" ]; then
    has aarch64-linux-gnu-gcc || has aarch64-conda-linux-gnu-gcc ||
        packages+=(gcc_impl_linux-aarch64)
    has qemu-aarch64 || packages+=(qemu-execve-aarch64)
fi
install conda "${packages[@]}"

# Lavapipe has a folder of its own, as it brings another LLVM than clang's.
compgen -G "$tools/vulkan/share/vulkan/icd.d/lvp_*.json" >/dev/null ||
    install vulkan mesa-lavapipe=26.2 {libvulkan-{headers,loader},vulkan-validation-layers}=1.4.341

wait $python_packages

# PyPI's PyTorch for Linux comes with gigabytes of CUDA, so the virtual environment borrows
# conda-forge's. That needs a newer C++ library than NumPy would load, so it is loaded first.
python=$("$tools/venv/bin/python" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
site=lib/python$python/site-packages
[ -d "$tools/torch/$site/torch" ] || install torch "python=$python" "pytorch=*=cpu_generic*" dlpack
{
    cxx=$tools/torch/lib/libstdc++.so.6
    [ ! -f "$cxx" ] || printf 'import ctypes; ctypes.CDLL("%s")\n' "$cxx"
    echo "$tools/torch/$site"
} >"$tools/venv/$site/torch.pth"

# The tests call qemu by its usual name.
qemu=$tools/conda/bin/qemu-execve-aarch64
[ ! -x "$qemu" ] || ln -sf "$qemu" "$tools/conda/bin/qemu-aarch64"
