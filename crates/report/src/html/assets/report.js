// The report's controls, and what they redraw.

const GPUS = unique([...DATA.comparisons, ...DATA.timings].map((row) => row.gpu));
const SEVERAL_GPUS = GPUS.length > 1;
const CELLS = unique(DATA.timings.map((timing) => timing.cell));
const STATES = Object.keys(SIGNS);
const SWEEPS = findSweeps(DATA.timings);

// All that filtering and sorting need is worked out once.
for (const row of DATA.timings) row.text = [row.benchmark, row.metric, row.cell, row.gpu].join(" ").toLowerCase();
for (const row of DATA.comparisons) {
  row.text = [row.benchmark, row.metric, row.cell, row.baseline, row.gpu].join(" ").toLowerCase();
  row.rank = STATES.indexOf(stateOf(row));
  row.size = sizeOf(row);
}
groups(DATA.comparisons, pairOf).forEach((rows, column) => rows.forEach((row) => (row.column = column)));
for (const rows of groups(DATA.comparisons, (row) => [row.benchmark, row.metric, row.gpu].join("\0"))) {
  const siblings = new Map(rows.map((row) => [row.column, row]));
  rows.forEach((row) => (row.siblings = siblings));
}

const byName = new Intl.Collator("en", { numeric: true }).compare;
const ORDERS = {
  worst: ["Worst first", (a, b) => a.rank - b.rank || b.gated - a.gated || b.size - a.size],
  size: ["Largest change first", (a, b) => b.size - a.size],
  name: ["By name", (a, b) => (a.benchmark === b.benchmark ? 0 : byName(a.benchmark, b.benchmark))],
};

const choice = { matches: () => true, state: "", gpu: "", sorted: [] };

function redraw() {
  const isWanted = (row) => choice.matches(row.text) && (!choice.gpu || row.gpu === choice.gpu);
  if (DATA.comparisons.length) {
    const shown = choice.sorted.filter((row) => isWanted(row) && (!choice.state || stateOf(row) === choice.state));
    drawMatrix(reveal("matrix"), shown);
    drawChanges(reveal("changes"), shown);
  }
  if (DATA.timings.length) drawTimes(reveal("times"), DATA.timings.filter(isWanted));
  if (SWEEPS.length) {
    const sweeps = SWEEPS.map((points) => points.filter((point) => isWanted(point.timing)));
    drawSweeps(reveal("sweeps"), sweeps.filter((points) => points.length));
  }
}

const choose = (key) => (value) => {
  choice[key] = value;
  redraw();
};
const sortBy = (order) => choose("sorted")([...DATA.comparisons].sort(ORDERS[order][1]));

// They are also the legend of the heat map.
function verdictButtons() {
  const counted = groups(DATA.comparisons, stateOf).sort((a, b) => a[0].rank - b[0].rank);
  const buttons = counted.map((rows) => {
    const state = stateOf(rows[0]);
    const onclick = () => {
      choose("state")(choice.state === state ? "" : state);
      buttons.forEach((button) => button.setAttribute("aria-pressed", button.value === choice.state));
    };
    const attributes = { class: `badge ${state}`, value: state, "aria-pressed": false, onclick };
    return html("button", attributes, `${SIGNS[state]} ${rows.length} ${state}`);
  });
  return html("span", { class: "verdicts" }, buttons);
}

fill(document.getElementById("controls"), {}, [
  GPUS.length && searchBox("Filter by benchmark, metric or cell", choose("matches")),
  SEVERAL_GPUS && menu("gpu", "GPU", [["", "All GPUs"], ...GPUS.filter(Boolean).map((gpu) => [gpu, gpu])], choose("gpu")),
  DATA.comparisons.length && [
    menu("order", "Order", Object.entries(ORDERS).map(([key, [title]]) => [key, title]), sortBy),
    verdictButtons(),
  ],
]);
sortBy("worst");
