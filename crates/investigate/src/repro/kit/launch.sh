#!/usr/bin/env bash
# Assembles one kernel with two toolkits, and times both versions on the same launch.
set -euo pipefail
if (($# != 2)); then
  echo "usage: $0 BEFORE_NVCC AFTER_NVCC" >&2
  exit 2
fi
here=$(cd "$(dirname "$0")" && pwd) work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
before=() after=()
# shellcheck source=/dev/null
source "$here/settings.sh"
# A kernel that was compiled while its program ran comes as machine code.
find "$here" -name '*.cubin' -exec cp {} "$work" ';'
[[ -f $work/before.cubin ]] || "$1" -cubin "${before[@]}" "$here/before.ptx" -o "$work/before.cubin"
[[ -f $work/after.cubin ]] || "$2" -cubin "${after[@]}" "$here/after.ptx" -o "$work/after.cubin"
"$2" -cudart none "$here/main.c" -ldl -o "$work/main"

cd "$work" && ln -s "$here/data" data
# A process now and then finds the launch's addresses taken.
for _ in 1 2 3 4 5 6 7 8; do ./main "$here/launch.txt" || true; done | awk '
  $2 == "failed" { failure = $0 }
  $2 == "times" { sum = 0; for (i = 4; i <= NF; ++i) sum += $i; mean[$3] = sum / (NF - 3) }
  $2 == "times" && $3 == "after" {
    printf "before %.2f us, after %.2f us\n", mean["before"] / 1000, mean["after"] / 1000
    logs += log(mean["after"] / mean["before"]); ++runs
  }
  END {
    if (!runs) { print "nothing was timed. " failure; exit 1 }
    printf "change: %+.1f%%\n", 100 * (exp(logs / runs) - 1)
  }'
