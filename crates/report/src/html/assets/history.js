// A chart for each benchmark and metric on each model of GPU; those with change points come first.

const CELLS = unique(DATA.flatMap((model) => model.series.map((series) => series.cell)));

const CHARTS = DATA.flatMap((model) =>
  groups(model.series, (series) => `${series.benchmark}\0${series.metric}`).map((all) => ({
    model,
    all,
    steps: unique(all.flatMap((series) => series.steps)),
    size: most(all.map((series) => Math.abs(Math.log(series.ratio)))),
  })),
).sort((a, b) => (b.steps.length > 0) - (a.steps.length > 0) || b.size - a.size);

const isTrend = (values) => values.filter((value) => value !== null).length > 1;

function trendCard({ model: { gpu, nights }, all, steps }) {
  const [{ benchmark, metric, unit }] = all;
  const point = (value, night) => [night, value, `${nights[night]}: ${amount(value, unit)}`];
  const lines = all.map(({ cell, change, values }) => ({
    name: isTrend(values) ? `${cell} (${change})` : cell,
    pen: CELLS.indexOf(cell),
    points: values.flatMap((value, night) => (value === null ? [] : [point(value, night)])),
  }));
  const last = nights.length - 1;
  const ticks = unique([0, Math.floor(last / 2), last]);
  const x = { title: "night", low: 0, high: last, ticks, scale: (night) => night, label: (night) => nights[night] };
  const y = { ...amountAxis(lines.flatMap((line) => line.points.map(([, value]) => value)), unit), title: metric };
  const behind = (across, _, { top, bottom }) => steps.map((night) =>
    svg("path", { class: "step", d: `M${across(night - 0.5)} ${top}V${bottom}` }, svg("title", {}, nights[night])));
  const note = DATA.length > 1 ? `${metric}, ${gpu}` : metric;
  return html("article", {}, html("h3", {}, benchmark, " ", html("small", {}, note)),
    chart({ title: `${benchmark} ${note}`, x, y, lines, behind }));
}

function redraw() {
  const narrowed = CHARTS.map((chart) => {
    const isWanted = ({ benchmark, metric, cell }) =>
      [cell, ""].includes(chosen("cell")) && matches([benchmark, metric, cell, chart.model.gpu].join(" ").toLowerCase());
    const all = chart.all.filter(isWanted);
    return { ...chart, all, steps: unique(all.flatMap((series) => series.steps)) };
  });
  const draw = (charts) => html("div", { class: "cards" }, charts.map(trendCard));
  const hasTrend = (chart) => chart.all.some((series) => isTrend(series.values));
  if (CHARTS.some(hasTrend)) paged(reveal("trends"), narrowed.filter(hasTrend), 12, draw);
  else reveal("trends").replaceChildren(html("p", {}, "A trend takes a second night."));
}

fill(document.getElementById("controls"), {}, [
  searchBox("Filter by benchmark, metric, cell or GPU"),
  menu("cell", "Cell", [["", "All cells"], ...CELLS.map((cell) => [cell, cell])]),
]);
watch(["filter", "cell"], redraw);
start();
