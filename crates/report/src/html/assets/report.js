// The report's controls, and what they redraw.

const GPUS = unique([...DATA.comparisons, ...DATA.timings].map((row) => row.gpu));
const SEVERAL_GPUS = GPUS.length > 1;
const CELLS = unique(DATA.timings.map((timing) => timing.cell));
const STATES = Object.keys(SIGNS);
const SWEEPS = findSweeps(DATA.timings);
const LISTED = DATA.comparisons.filter((row) => !row.aside);

// As the headline counts them: apart from the rest where the gate does not weigh them.
const HAS_GATE = LISTED.some((row) => row.gated || row.accepted);
const groupOf = (row) => stateOf(row) + (HAS_GATE && !row.skipped ? roleOf(row) : "");

// All that filtering and sorting need is worked out once.
for (const row of DATA.timings) row.text = [row.benchmark, row.metric, row.cell, row.gpu].join(" ").toLowerCase();
for (const row of LISTED) {
  row.text = [row.benchmark, row.metric, row.cell, row.baseline, row.gpu].join(" ").toLowerCase();
  row.rank = STATES.indexOf(stateOf(row));
  row.size = sizeOf(row);
}
groups(LISTED, pairOf).forEach((rows, column) => rows.forEach((row) => (row.column = column)));
for (const rows of groups(LISTED, (row) => [row.benchmark, row.metric, row.gpu].join("\0"))) {
  const siblings = new Map(rows.map((row) => [row.column, row]));
  rows.forEach((row) => (row.siblings = siblings));
}

const byName = new Intl.Collator("en", { numeric: true }).compare;
const ORDERS = {
  worst: ["Worst first", (a, b) => a.rank - b.rank || b.gated - a.gated || b.size - a.size],
  size: ["Largest change first", (a, b) => b.size - a.size],
  name: ["By name", (a, b) => (a.benchmark === b.benchmark ? 0 : byName(a.benchmark, b.benchmark))],
};

let sorted = [];

function redraw() {
  const [gpu, state] = [chosen("gpu"), chosen("state")];
  const isWanted = (row) => matches(row.text) && (!gpu || row.gpu === gpu);
  if (LISTED.length) {
    const shown = sorted.filter((row) => isWanted(row) && (!state || groupOf(row) === state));
    drawMatrix(reveal("matrix"), shown);
    drawChanges(reveal("changes"), shown);
  }
  if (DATA.timings.length) {
    drawTimes(reveal("times"), DATA.timings.filter(isWanted));
    const sweeps = SWEEPS.map((points) => points.filter((point) => isWanted(point.timing)));
    drawSweeps(reveal("sweeps"), sweeps.filter((points) => points.length));
  }
}

// They are also the legend of the heat map.
function verdictButtons() {
  const counted = groups(LISTED, groupOf).sort((a, b) => b[0].gated - a[0].gated || a[0].rank - b[0].rank);
  const buttons = counted.map((rows) => {
    const [state, value] = [stateOf(rows[0]), groupOf(rows[0])];
    const onclick = () => choose("state", chosen("state") === value ? "" : value);
    return html("button", { class: `badge ${state}`, value, onclick }, `${SIGNS[state]} ${rows.length} ${value}`);
  });
  watch(["state"], () => buttons.forEach((it) => it.setAttribute("aria-pressed", it.value === chosen("state"))));
  return html("span", { class: "verdicts" }, buttons);
}

fill(document.getElementById("controls"), {}, [
  searchBox("Filter by benchmark, kernel, metric or cell"),
  SEVERAL_GPUS && menu("gpu", "GPU", [["", "All GPUs"], ...GPUS.filter(Boolean).map((gpu) => [gpu, gpu])]),
  LISTED.length && [menu("order", "Order", Object.entries(ORDERS).map(([key, [title]]) => [key, title])), verdictButtons()],
]);
linkRows();
watch(["order"], () => (sorted = [...LISTED].sort(ORDERS[Object.hasOwn(ORDERS, chosen("order")) ? chosen("order") : "worst"][1])));
watch(["order", "filter", "gpu", "state"], redraw);
watch(["open"], showDetails);
start();
