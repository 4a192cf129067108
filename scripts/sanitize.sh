#!/usr/bin/env bash
# Runs GPU tests with our kernels under NVIDIA's compute-sanitizer. Any report fails the run.
# usage: sanitize.sh memcheck|racecheck [PYTEST ARGUMENT...]
set -euo pipefail
cd "$(dirname "$0")/.."
tool=${1:?name a tool, such as memcheck or racecheck}
shift

# CuPy's and cuBLAS's kernels run unchecked, which is many times faster.
sources=$(find kernels -name '*.cu' -exec cat {} + | tr '\n' ' ')
names=$(grep -oP '__global__ void\s+((__\w+__\([^)]*\)|[A-Z_]+)\s+)*\K[a-z]\w*(?=\()' <<<"$sources")
if [ "$(wc -l <<<"$names")" != "$(grep -o __global__ <<<"$sources" | wc -l)" ]; then
  echo "a kernel's name was not found, so it would run unchecked" >&2 && exit 1
fi
only=()
for name in $(sort -u <<<"$names"); do only+=(--kernel-name "kne=$name"); done
# Some tests ask for too much memory on purpose, so a failed API call is no fault.
exec compute-sanitizer --tool "$tool" --target-processes all --report-api-errors no --error-exitcode 1 \
  --show-backtrace device "${only[@]}" \
  "${PYTHON:-.venv/bin/python}" -m pytest -p tests.support.unpooled -m gpu "${@:-tests/kernels}"
