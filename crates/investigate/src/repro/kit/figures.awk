# A row for each function whose name holds `wanted`. Reads ptxas's log, then cuobjdump's resource
# usage, then its SASS. A function that is not inlined has figures of its own.

/Function properties for / { name = $NF }
/ bytes spill stores/ { spills[name] = $5 }

/^ *Function [^ ]+:$/ { name = substr($2, 1, length($2) - 1) }
/^ *REG:/ {
  if (!(name in registers)) names[++count] = name
  registers[name] = substr($1, length("REG:") + 1)
  stack[name] = substr($2, length("STACK:") + 1)
}

/^[ \t]*Function : / {
  name = $3
  # Not the branch to itself that closes every function.
  instructions[name] = -1
}
/^[ \t]*\/\*[0-9a-f]+\*\/ / && $2 !~ /^NOP/ { ++instructions[name] }

END {
  for (at = 1; at <= count; ++at) {
    name = names[at]
    if (wanted != "" && !index(name, wanted)) continue
    spilt = name in spills ? spills[name] : "?"
    printf "%-7s %9s %11s %11s %12d  %s\n", side, registers[name], stack[name], spilt, instructions[name], name
  }
}
