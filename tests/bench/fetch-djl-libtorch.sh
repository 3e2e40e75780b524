#!/usr/bin/env bash
# Lays out libtorch 2.7.1 for DJL in the folder given. DJL loads every file in lib/, so that holds
# the CPU libraries alone; they find the CUDA libraries that they link against through their rpath.
set -euo pipefail
home=$1
python3 -m pip install --quiet --no-compile --upgrade --target "$home/site" --only-binary=:all: --python-version=3.12 \
  --platform=manylinux_2_28_x86_64 --platform=manylinux2014_x86_64 torch==2.7.1
mkdir -p "$home/lib"
ln -sf "$home/site/torch/lib/"{libc10.so,libtorch_cpu.so} "$home/lib/"
g++ -shared -x c++ /dev/null -Wl,-soname,libtorch.so -o "$home/lib/libtorch.so"
