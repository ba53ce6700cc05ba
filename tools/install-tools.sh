#!/usr/bin/env bash
# Installs what the tests and the linters need into .tools/, and nothing anywhere else.
#
# What its makers publish on PyPI goes into a virtual environment. The rest comes from conda-forge
# if the machine has a client for that. Otherwise the tests that need it skip, and say how to get it.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=$PWD/.tools
venv=$tools/venv
PATH=$venv/bin:$tools/conda/bin:$PATH

has() { command -v "$1" >/dev/null; }
is_version_14() { has "$1" && [[ $("$1" --version) == *"version 14."* ]]; }
has_toolkit() {
    has ptxas || return 1
    local prefix
    prefix=$(dirname "$(realpath "$(command -v ptxas)")")/..
    [ -f "$prefix/include/cuda.h" ] || compgen -G "$prefix/targets/*/include/cuda.h" >/dev/null
}

# ---- PyPI ----

if ! python3 -c 'import ensurepip, os, sys, sysconfig
assert sys.version_info >= (3, 11) and os.path.exists(sysconfig.get_path("include") + "/Python.h")
' 2>/dev/null; then
    echo "The tests need Python 3.11 or later, with its headers and venv." >&2
    echo "On Debian: apt install python3-dev python3-venv" >&2
    exit 1
fi
[ -x "$venv/bin/pip" ] || python3 -m venv "$venv"
python=$("$venv/bin/python" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
site=lib/python$python/site-packages

pip_install() { "$venv/bin/pip" install --quiet --disable-pip-version-check "$@"; }

# program PACKAGE PATH: the package has a program at that path, but does not put it on PATH.
program() {
    echo "Installing $1 into .tools/venv"
    pip_install "$1"
    test -x "$venv/$site/$2"
    ln -sf "../$site/$2" "$venv/bin/"
}

if ! cmp -s tools/requirements.txt "$venv/requirements.txt"; then
    echo "Installing Python packages into .tools/venv"
    pip_install -r tools/requirements.txt
    cp tools/requirements.txt "$venv/"
fi
if [ "$(uname -s)" = Linux ]; then
    if ! has_toolkit; then
        pip_install "nvidia-cuda-runtime==13.0.*" # for cuda.h
        program "nvidia-cuda-nvcc==13.0.*" nvidia/cu13/bin/ptxas
    fi
    has zig || program "ziglang==0.15.*" ziglang/zig
fi

# ---- conda-forge ----

conda=$(type -P micromamba mamba conda | head -n 1) || true
[ -n "$conda" ] || exit 0

# install FOLDER PACKAGE...
install() {
    local folder=$1 verb=create
    shift
    [ $# -gt 0 ] || return 0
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
if [ "$(uname -sm)" = "Linux x86_64" ]; then
    has aarch64-linux-gnu-gcc || has aarch64-conda-linux-gnu-gcc ||
        packages+=(gcc_impl_linux-aarch64)
    has qemu-aarch64 || packages+=(qemu-execve-aarch64)
fi
install conda "${packages[@]}"

# The tests call qemu by its usual name.
qemu=$tools/conda/bin/qemu-execve-aarch64
[ ! -x "$qemu" ] || ln -sf "$qemu" "$tools/conda/bin/qemu-aarch64"

# Lavapipe has a folder of its own, as it brings another LLVM than clang's.
compgen -G "$tools/vulkan/share/vulkan/icd.d/lvp_*.json" >/dev/null ||
    install vulkan mesa-lavapipe=26.2 {libvulkan-{headers,loader},vulkan-validation-layers}=1.4.341

# PyPI's PyTorch for Linux comes with gigabytes of CUDA, so the virtual environment borrows
# conda-forge's. That needs a newer C++ library than NumPy would load, so it is loaded first.
[ -d "$tools/torch/$site/torch" ] || install torch "python=$python" "pytorch=*=cpu_generic*" dlpack
{
    cxx=$tools/torch/lib/libstdc++.so.6
    [ ! -f "$cxx" ] || printf 'import ctypes; ctypes.CDLL("%s")\n' "$cxx"
    echo "$tools/torch/$site"
} >"$venv/$site/torch.pth"
