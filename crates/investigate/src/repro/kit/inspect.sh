#!/usr/bin/env bash
# Builds the source both ways, and prints the figures of its kernels. Needs no GPU. --help says how.
# shellcheck disable=SC2154
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=/dev/null
source "$here/build.sh"

read_arguments "$@"
build_both -shared -Xptxas=-v

printf '\n%-7s %9s %11s %11s %12s  %s\n' side registers 'stack bytes' 'spill bytes' instructions function
for side in before after; do
  (
    # Another release's tools may refuse the file.
    tools=$(dirname "${nvcc_of[$side]}")
    export PATH=$tools:$PATH NVDISASM_PATH=$tools
    cuobjdump -res-usage "build/$side/repro" >"build/$side/resources"
    cuobjdump -sass "build/$side/repro" >"build/$side/sass"
  ) || fail "cuobjdump could not read build/$side/repro; it and nvdisasm must be beside nvcc"
  awk -v side="$side" -v wanted="$kernel" -f figures.awk "build/$side"/{log,resources,sass}
done
echo
echo "The machine code is in build/before/sass and build/after/sass."
