# Sums up run.sh's samples. A line is: round, turn, side, then pairs of a metric and its value.
#
# Turns of one process are not independent, so a round gives one number: the mean of its paired log
# ratios, without the highest and lowest tenth. Intervals are Student's, at 95%, over rounds.

{
  for (field = 4; field < NF; field += 2) {
    if ($(field + 1) > 0) sample[$field, $1, $2, $3] = log($(field + 1))
  }
  if ($1 > rounds) rounds = $1
  if ($2 > turns) turns = $2
}

function trimmed_mean(values, count,    i, j, held, cut, sum) {
  for (i = 2; i <= count; ++i) {
    held = values[i]
    for (j = i; j > 1 && values[j - 1] > held; --j) values[j] = values[j - 1]
    values[j] = held
  }
  cut = int(count / 10)
  for (i = cut + 1; i <= count - cut; ++i) sum += values[i]
  return sum / (count - 2 * cut)
}

# Sets mean[name] and margin[name], which is half the interval.
function estimate(name, values, count,    i, sum, squares, freedom, t) {
  for (i = 1; i <= count; ++i) sum += values[i]
  mean[name] = sum / count
  for (i = 1; i <= count; ++i) squares += (values[i] - mean[name]) ^ 2
  freedom = count - 1
  # A series for the quantile, good to 1% from three degrees of freedom.
  t = 1.96 + 2.372 / freedom + 2.823 / freedom ^ 2 + 2.556 / freedom ^ 3
  margin[name] = t * sqrt(squares / freedom / count)
}

# Returns whether enough rounds have the metric on both sides.
function reduce(metric,    round, turn, pairs, held, old, new, ratio, olds, news, ratios) {
  for (round = 1; round <= rounds; ++round) {
    pairs = 0
    for (turn = 1; turn <= turns; ++turn) {
      if (!((metric, round, turn, "before") in sample && (metric, round, turn, "after") in sample)) continue
      old[++pairs] = sample[metric, round, turn, "before"]
      new[pairs] = sample[metric, round, turn, "after"]
      ratio[pairs] = new[pairs] - old[pairs]
    }
    if (pairs == 0) continue
    olds[++held] = trimmed_mean(old, pairs)
    news[held] = trimmed_mean(new, pairs)
    ratios[held] = trimmed_mean(ratio, pairs)
  }
  if (held < 4) return 0
  estimate("before", olds, held)
  estimate("after", news, held)
  estimate("change", ratios, held)
  return 1
}

function size(number) { return number < 0 ? -number : number }

function percent(logarithm) { return sprintf("%.1f%%", 100 * (exp(logarithm) - 1)) }

function change(logarithm) {
  if (logarithm >= log(2)) return sprintf("%.2fx", exp(logarithm))
  return (logarithm < 0 ? "" : "+") percent(logarithm)
}

function amount(metric, side,    value) {
  value = exp(mean[side])
  if (metric == "memory") value = sprintf("%.1f MB", value / 1e6)
  else if (value < 1e3) value = sprintf("%.1f ns", value)
  else if (value < 1e6) value = sprintf("%.2f us", value / 1e3)
  else value = sprintf("%.2f ms", value / 1e6)
  return value " +-" percent(margin[side])
}

function judge(title,    found, doubt, expected, seen, both, more) {
  found = mean["change"]
  # Less than this would be printed as no change at all.
  doubt = margin["change"] > 0.001 ? margin["change"] : 0.001
  seen = size(found) > doubt
  if (reported == "") {
    if (seen) return "The " title " changed: " change(found) "."
    return "Any change in " title " is too small for this script to see: it resolves " percent(doubt) "."
  }
  expected = log(reported)
  both = title " " change(found) "; the report has " change(expected) "."
  if (seen && found * expected > 0 && size(found) >= size(expected) / 10) {
    return (size(found) >= size(expected) / 2 ? "Reproduced: " : "Seen, but smaller: ") both
  }
  if (seen || doubt < size(expected) / 2) return "Not reproduced: " both
  more = int(rounds * (2 * doubt / size(expected)) ^ 2) + 1
  return "The reported " change(expected) " in " title " is too small for this script to see in " rounds \
    " rounds, which resolve " percent(doubt) ". Try ROUNDS=" more "."
}

END {
  count = split("enqueue device round_trip cold cpu memory", metrics, " ")
  split("launch overhead,execution time,round trip,first use,CPU time,GPU memory", titles, ",")
  row = "%-16s %22s %22s   %s\n"
  printf row, "per operation", "before", "after", "change [95% interval]"
  for (at = 1; at <= count; ++at) {
    if (!reduce(metrics[at])) continue
    ends = change(mean["change"] - margin["change"]) ", " change(mean["change"] + margin["change"])
    printf row, titles[at], amount(metrics[at], "before"), amount(metrics[at], "after"),
      change(mean["change"]) " [" ends "]"
    if (subject == "" || subject == metrics[at]) verdicts = verdicts "\n" judge(titles[at])
  }
  if (verdicts == "") {
    print "\nThe two builds have too few samples of " (subject == "" ? "any one metric" : subject) " to compare."
    exit 1
  }
  print verdicts
}
