#!/usr/bin/env bash
# Builds the benchmark both ways, and times the two builds against each other. --help says how.
#
# A host's speed drifts within milliseconds, so each round starts a fresh process of each build,
# and the two take turns in random order. The spread is that between rounds.
# shellcheck disable=SC2154
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=/dev/null
source "$here/build.sh"

readonly most_turns=100 no_room=5 samples=build/samples.txt
rounds=${ROUNDS:-10}
[[ $rounds =~ ^([4-9]|[1-9][0-9]+)$ ]] || fail "ROUNDS must be a whole number, 4 or more"
declare -A process requests replies
read_arguments "$@"
build_both

scratch=$(mktemp -d)
clean_up() {
  local side
  for side in "${!process[@]}"; do kill "${process[$side]}" 2>/dev/null || true; done
  rm -rf "$scratch"
}
trap clean_up EXIT
# A process that has died is noticed when it does not reply.
trap : PIPE

# Starts a side's process and waits until it is ready; or else returns its exit status.
start() {
  local side=$1 writer reader
  shift
  choose "$side"
  rm -f "$scratch/$side".{in,out}
  mkfifo "$scratch/$side".{in,out}
  # A cache of its own, or what the driver compiled on another day would count.
  CUDA_CACHE_PATH=$scratch/ptx LD_LIBRARY_PATH=${libraries_of[$side]}${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} \
    "${environment[@]}" "build/$side/repro" "$benchmark" --paced "$@" \
    <"$scratch/$side.in" >"$scratch/$side.out" 2>"build/$side/printed" &
  process[$side]=$!
  exec {writer}>"$scratch/$side.in" {reader}<"$scratch/$side.out"
  requests[$side]=$writer replies[$side]=$reader
  read -r -u "$reader" proposed_batch kind || { reap "$side" && return 1; }
}

reap() {
  local writer=${requests[$1]} reader=${replies[$1]} id=${process[$1]}
  exec {writer}>&- {reader}<&-
  unset "process[$1]"
  wait "$id"
}

died() {
  fail "the build '$1' stopped. It printed:"$'\n'"$(tail -n 20 "build/$1/printed")"
}

ask() {
  echo "$2" 1>&"${requests[$1]}" || died "$1"
  read -r -u "${replies[$1]}" reply || died "$1"
}

finish() {
  ask "$1" 0
  reap "$1" || died "$1"
}

shuffle() {
  order=("$@")
  if (($# == 2 && RANDOM % 2)); then order=("$2" "$1"); fi
}

# Slow work gets fewer turns.
take_turns() {
  local side turn deadline=$((SECONDS + 3))
  for ((turn = 1; turn <= turns && (turn <= 3 || SECONDS < deadline); ++turn)); do
    shuffle "$@"
    for side in "${order[@]}"; do
      ask "$side" "$batch"
      echo "$round $turn $side $reply"
    done
  done >>"$samples"
  for side; do finish "$side"; done
}

# Untimed: settles the batch, fills the driver's caches, and shows what was really built.
rehearse() {
  local side=$1 found_compiler found_runtime complaint
  start "$side" "build/$side/output-" || died "$side"
  if ((batch == 0 || proposed_batch < batch)); then batch=$proposed_batch; fi
  if [[ $kind == once ]]; then turns=1 together=false; fi
  ask "$side" 1
  finish "$side"
  read -r _ found_compiler _ found_runtime complaint <<<"$reply"
  echo "$side: nvcc $found_compiler, runtime $found_runtime"
  if [[ $found_compiler != "$compiler" || $found_runtime != "$runtime" ]]; then
    echo "  note: the report is of nvcc $compiler, runtime $runtime"
  fi
  if [[ -n $complaint ]]; then echo "  WRONG OUTPUT: $complaint"; fi
}

compare_outputs() {
  local file
  for file in build/before/output-*; do
    if [[ ! -f $file ]]; then
      continue
    elif cmp -s "$file" "${file/before/after}"; then
      echo "Output ${file##*-} is the same in both, bit for bit."
    else
      echo "Output ${file##*-} differs, by rounding or by more: see $file and ${file/before/after}."
    fi
  done
}

hold_round() {
  local first second status=0
  shuffle before after
  first=${order[0]} second=${order[1]}
  start "$first" || died "$first"
  if [[ $together == true ]]; then
    start "$second" || status=$?
    if ((status == 0)); then
      take_turns "$first" "$second"
      return
    fi
    ((status == no_room)) || died "$second"
    echo "The GPU has no room for both at once, so they run one after the other, which is noisier."
    together=false
  fi
  take_turns "$first"
  start "$second" || died "$second"
  take_turns "$second"
}

echo
batch=0 turns=$most_turns together=true
rehearse before
rehearse after
compare_outputs
echo "Timing $benchmark in $rounds rounds; the samples go to $samples"
: >"$samples"
for ((round = 1; round <= rounds; ++round)); do hold_round; done
echo
LC_ALL=C awk -v subject="$metric" -v reported="$reported_ratio" -f summary.awk "$samples"
