"""Checks that a program's total in held runs is within a share of that in the others.

Arguments: a result, the program, the metric, and the share.
"""

import json
import statistics
import sys
from pathlib import Path

path, program, metric, share = sys.argv[1:]
run = json.loads(Path(path).read_text())["runs"][0]
held: list[float] = []
not_held: list[float] = []
for block in run["benchmarks"][program]["metrics"][metric]["blocks"]:
    values = held if block.get("held") else not_held
    values.extend(turns[0] for turns in block["turns"].values())
usual = statistics.mean(not_held)
ratio = statistics.mean(held) / usual
print(f"{metric}: {usual:.4g} in {len(not_held)} runs, and {ratio:.3f} of that in {len(held)} held ones")
sys.exit(abs(ratio - 1) > float(share))
