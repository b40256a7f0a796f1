#!/bin/sh
# Stands in for the linker: notes the call in a file beside this folder, and passes it on.
{
  printf '%s\0' "$PWD"
  for word; do
    case $word in
      @*) xargs printf '%s\0' <"${word#@}" ;;
      *) printf '%s\0' "$word" ;;
    esac
  done
} >"$(mktemp "${0%/*}/../links/XXXXXXXX")"

# A shared library of the project's may need one of the toolkit's. The linker finds an installed
# toolkit's through ldconfig, and must be told where the cell's are.
if [ -n "${CUDA_COMPARE_LINK_PATH-}" ]; then
  set -- "$@" "-rpath-link=$CUDA_COMPARE_LINK_PATH"
fi

# The compiler has put its own folders in COMPILER_PATH, in the order in which it looks for a linker.
IFS=:
for folder in ${COMPILER_PATH-} $PATH; do
  if [ -x "$folder/${0##*/}" ] && [ ! -e "$folder/.stand-in" ]; then
    exec "$folder/${0##*/}" "$@"
  fi
done
echo "cannot find ${0##*/}" >&2
exit 127
