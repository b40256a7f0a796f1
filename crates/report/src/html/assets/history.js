// A chart for each benchmark and metric on each model of GPU; those with change points come first.

const CELLS = unique(DATA.flatMap((model) => model.series.map((series) => series.cell)));

const CHARTS = DATA.flatMap((model) =>
  groups(model.series, (series) => `${series.benchmark}\0${series.metric}`).map((all) => ({
    model,
    all,
    steps: unique(all.flatMap((series) => series.steps)),
    size: most(all.map((series) => Math.abs(Math.log(series.ratio)))),
    text: [all[0].benchmark, all[0].metric, model.gpu].join(" ").toLowerCase(),
  })),
).sort((a, b) => (b.steps.length > 0) - (a.steps.length > 0) || b.size - a.size);

function trendCard({ model: { gpu, nights }, all, steps }) {
  const [{ benchmark, metric, unit }] = all;
  const point = (value, night) => [night, value, `${nights[night]}: ${amount(value, unit)}`];
  const lines = all.map(({ cell, change, values }) => ({
    name: `${cell} (${change})`,
    pen: CELLS.indexOf(cell),
    points: values.flatMap((value, night) => (value === null ? [] : [point(value, night)])),
  }));
  const last = nights.length - 1;
  const ticks = unique([0, Math.floor(last / 2), last]);
  const x = { low: 0, high: last, ticks, scale: (night) => night, label: (night) => nights[night] };
  const y = amountAxis(lines.flatMap((line) => line.points.map(([, value]) => value)), unit);
  const behind = (across, _, { top, bottom }) => steps.map((night) =>
    svg("path", { class: "step", d: `M${across(night - 0.5)} ${top}V${bottom}` }, svg("title", {}, nights[night])));
  const note = DATA.length > 1 ? `${metric}, ${gpu}` : metric;
  return html("article", {}, html("h3", {}, benchmark, " ", html("small", {}, note)),
    chart({ title: `${benchmark} ${note}`, x, y, lines, behind }));
}

function redraw(matches) {
  const draw = (charts) => html("div", { class: "cards" }, charts.map(trendCard));
  paged(reveal("trends"), CHARTS.filter((chart) => matches(chart.text)), 12, draw);
}

document.getElementById("controls").append(searchBox("Filter trends by benchmark, metric or GPU", redraw));
redraw(() => true);
