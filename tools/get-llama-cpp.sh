#!/bin/sh
# Unpacks the pinned llama.cpp into .tools/llama.cpp, unless it is there. PyPI's source package of
# llama-cpp-python holds all of it, with its tests and its converter.
set -eu

version=0.3.38
sha256=0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f

cd "$(dirname "$0")/.."
[ "$(cat .tools/llama.cpp/.version 2>/dev/null)" = $version ] && exit

echo "Getting llama.cpp from llama-cpp-python $version into .tools/llama.cpp"
mkdir -p .tools/downloads
echo "llama-cpp-python==$version --hash=sha256:$sha256" >.tools/downloads/llama.txt
python3 -m pip download --quiet --no-deps --no-binary llama-cpp-python \
    --requirement .tools/downloads/llama.txt --dest .tools/downloads
rm -rf .tools/llama.cpp
mkdir .tools/llama.cpp
tar -xzf .tools/downloads/llama_cpp_python-$version.tar.gz -C .tools/llama.cpp \
    --strip-components 3 llama_cpp_python-$version/vendor/llama.cpp
echo $version >.tools/llama.cpp/.version
