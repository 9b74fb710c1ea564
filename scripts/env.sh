# shellcheck shell=bash
# Sourced by the other scripts: names the checkout, and puts the tools that
# scripts/setup installs outside Debian's packages first on PATH.

root=$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")
tools=${XDG_CACHE_HOME:-$HOME/.cache}/postlink-dev
export CONDA_GCC=${CONDA_GCC:-$tools/conda-gcc}
export CONDA_RUST=${CONDA_RUST:-$tools/conda-rust}
export root PATH=$tools/go/bin:$tools/bin:$PATH
