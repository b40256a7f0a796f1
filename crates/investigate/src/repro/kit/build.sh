# shellcheck shell=bash disable=SC2154
# Reads run.sh's arguments, and builds the sides `before` and `after` as settings.sh describes them.

# shellcheck source=/dev/null
source "$here/settings.sh"
declare -A nvcc_of libraries_of runtime_of
unset NVCC_PREPEND_FLAGS NVCC_APPEND_FLAGS

fail() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

usage() {
  cat >&2 <<TEXT
usage: $invocation

Each NVCC is the path of an nvcc, or of its toolkit. With --build-only, nothing is run.

  CUDAHOSTCXX                    the host compiler for both sides (default: nvcc's choice)
  BEFORE_FLAGS, AFTER_FLAGS      further nvcc flags for one side
  BEFORE_RUNTIME, AFTER_RUNTIME  a libcudart.so file to link in place of the toolkit's own
  ROUNDS                         where there is something to time, how often (default: 10)
TEXT
  exit 2
}

absolute() {
  if [[ $1 == /* ]]; then echo "$1"; else echo "$PWD/$1"; fi
}

find_nvcc() {
  local found
  if [[ -d $1 ]]; then set -- "$1/bin/nvcc"; fi
  found=$(type -P "$1") || fail "there is no nvcc at $1; give its path, as in /usr/local/cuda/bin/nvcc"
  # nvcc finds its toolkit from its own path, so a link to it would not do.
  if [[ -L $found ]]; then found=$(readlink -f "$found"); fi
  absolute "$found"
}

# Prints nothing where the toolkit has only a static runtime.
own_runtime() {
  local root file
  root=$(dirname "$(dirname "$1")")
  for file in "$root"/{lib64,"targets/$(uname -m)-linux/lib",targets/sbsa-linux/lib,lib,lib/*-linux-gnu}/libcudart.so.*; do
    if [[ -f $file ]]; then echo "$file" && return; fi
  done
}

read_arguments() {
  local side variable
  build_only=false
  if [[ ${1:-} == --build-only ]]; then build_only=true && shift; fi
  if [[ ${1:-} == -* ]] || (($# < compilers || $# > 2)); then usage; fi
  nvcc_of[before]=$(find_nvcc "$1")
  nvcc_of[after]=$(find_nvcc "${2:-$1}")
  for side in before after; do
    choose "$side"
    variable=${side^^}_RUNTIME
    if [[ -n ${!variable:-} ]]; then
      [[ -f ${!variable} ]] || fail "$variable names ${!variable}, which is not a file"
      runtime_of[$side]=$(absolute "${!variable}")
    elif [[ $swapped_runtime == true ]]; then
      fail "set $variable to the libcudart.so file of CUDA $runtime"
    else
      runtime_of[$side]=$(own_runtime "${nvcc_of[$side]}")
    fi
  done
}

# Makes build/SIDE/repro. Further arguments go to nvcc.
build() {
  local side=$1 folder=build/$1 variable=${1^^}_FLAGS library=${runtime_of[$1]} command further
  shift
  choose "$side"
  rm -rf "$folder"
  mkdir -p "$folder/lib"
  command=("${nvcc_of[$side]}" ${CUDAHOSTCXX:+"-ccbin=$CUDAHOSTCXX"} "${sources[@]}")
  libraries_of[$side]=$folder/lib
  if [[ -n $library ]]; then
    ln -s "$library" "$folder/lib/libcudart.so"
    libraries_of[$side]+=:$(dirname "$library")
    command+=("-L$folder/lib")
    [[ " ${flags[*]}" == *-cudart* ]] || command+=(-cudart=shared)
  fi
  read -ra further <<<"${!variable:-} -o $folder/repro"
  command+=("${flags[@]}" "$@" "${further[@]}")
  echo "Building $side ($label):"
  echo "  ${command[*]}"
  "${command[@]}" >"$folder/log" 2>&1 || fail "it did not build:"$'\n'"$(cat "$folder/log")"
}

# Further arguments go to nvcc.
build_both() {
  cd "$here" || exit
  build before "$@"
  build after "$@"
  if [[ $build_only == true ]]; then exit 0; fi
}
