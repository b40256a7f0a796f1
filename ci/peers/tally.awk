# Reads the times of all processes, and then a line for each comparison: the plant, and each
# benchmark's name and verdict. Prints a row of counts of comparisons.
NR == FNR {
  if ($1 == setting) { seconds += $3 - $2; ++processes }
  next
}
NF != 5 {
  print "error: " setting ", " judge ": cannot read two verdicts in: " $0 > "/dev/stderr"
  exit 1
}
{
  planted = $1 == "host" ? "enqueue" : $1 == "kernel" ? "device" : ""
  alarm = open = miss = 0
  for (field = 2; field < NF; field += 2) {
    verdict = $(field + 1)
    if (verdict == ($field == planted ? "slower" : "same")) found[$field] += $field == planted
    else if (verdict == "undecided") open = 1
    else if (verdict == "same") miss = 1
    else alarm = 1
  }
  ++all; ++runs[planted]; alarms += alarm; undecided += open; bad += alarm || open || miss
}
END {
  printf "| %s, %s | %.1f | %d of %d | %d of %d | %d of %d | %d of %d | %d of %d |\n", setting, judge,
    2 * seconds / processes, alarms, all, found["enqueue"], runs["enqueue"], found["device"], runs["device"],
    undecided, all, bad, all
}
