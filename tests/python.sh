#!/usr/bin/env bash
# Tests the Python package, its types and its stubs. The argument is the folder in which cargo built the extension module and the
# examples. Run it with `scripts/with-python`.
set -euo pipefail
built=$(realpath "$1")
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

cp -r python/lockstride "$scratch"
ln -sf "$built/lib_core.so" "$scratch/lockstride/_core.abi3.so"
export PYTHONPATH=$scratch MYPYPATH=$scratch LOCKSTRIDE_EXAMPLES=$built/examples
python -m pytest --quiet -p no:cacheprovider
python -m mypy --strict --ignore-missing-imports "$scratch/lockstride" python/examples python/benches
python -m mypy.stubtest lockstride._core
