// Each cell's own figures: metrics side by side, and sweeps as curves.

const cards = (draw) => (items) => html("div", { class: "cards" }, items.map(draw));
const gpuNote = (timing) => (SEVERAL_GPUS ? timing.gpu : "");

function timesCard(timings) {
  const metrics = unique(timings.map((timing) => timing.metric));
  const longest = new Map(groups(timings, (it) => it.unit).map((all) => [all[0].unit, most(all.map((it) => it.value))]));
  const figure = (timing) => {
    if (!timing) return html("td");
    const [value, margin, throughput] = timing.words;
    const bar = html("span", {
      class: timing.metric.endsWith("device") ? "bar device" : "bar",
      style: `width: ${((100 * timing.value) / longest.get(timing.unit)).toFixed(1)}%`,
    });
    return html("td", {}, value, " ", html("small", {}, [margin, throughput].filter(Boolean).join(", ")), bar);
  };
  const rows = groups(timings, (timing) => timing.cell).map((own) => html("tr", {},
    html("th", { scope: "row" }, own[0].cell),
    metrics.map((metric) => figure(own.find((timing) => timing.metric === metric)))));
  const title = html("h3", {}, timings[0].benchmark, " ", html("small", {}, gpuNote(timings[0])));
  return html("article", {}, title, scrolling(["", ...metrics], rows, "times"));
}

function drawTimes(target, timings) {
  paged(target, groups(timings, (timing) => `${timing.gpu}\0${timing.benchmark}`), 6, cards(timesCard));
}

// A point on each sweep that the timing is part of: `a/size=4/fused=2` is on two. nvbench writes
// `a/Device=0 Elements=2^24`, where the device is no axis.
function sweepPoints(timing) {
  const settings = [...timing.benchmark.matchAll(/(?<=[/ ])([^/= ]+)=(2\^)?(\d+(?:\.\d+)?)(?=$|[/ ])/g)];
  return settings.filter(([, axis]) => axis !== "Device").map(({ 0: whole, 1: axis, 2: power, 3: number, index }) => {
    const name = `${timing.benchmark.slice(0, index)}${axis}=…${timing.benchmark.slice(index + whole.length)}`;
    return { timing, name, axis, at: power ? 2 ** number : Number(number) };
  }).filter((point) => Number.isFinite(point.at));
}

function findSweeps(timings) {
  const sweeps = groups(timings.flatMap(sweepPoints), ({ name, timing }) => [name, timing.metric, timing.gpu].join("\0"));
  return sweeps.filter((points) => points.some((point) => point.at !== points[0].at));
}

function sweepCard(points) {
  const [{ name, axis, timing: first }] = points;
  const ticks = unique(points.map((point) => point.at)).sort((a, b) => a - b);
  const [low, high, smallest] = [ticks[0], ticks.at(-1), ticks.find((tick) => tick > 0)];
  const linear = high / smallest < 16;
  // A sweep may start at zero, which gets a place just left of the rest.
  const scale = linear ? (at) => at : (at) => Math.log(at || smallest / 3);
  const label = (at) => (at >= 1024 && Number.isInteger(Math.log2(at)) ? binary(at) : amount(at));
  const lines = groups(points, (point) => point.timing.cell).map((own) => ({
    name: own[0].timing.cell,
    pen: CELLS.indexOf(own[0].timing.cell),
    points: own.sort((a, b) => a.at - b.at).map(({ at, timing }) =>
      [at, timing.value, `${timing.cell}, ${at}: ${timing.words.join(" ")}`]),
  }));
  const y = { ...amountAxis(points.map((point) => point.timing.value), first.unit, linear), title: first.metric };
  const note = [first.metric, gpuNote(first)].filter(Boolean).join(", ");
  return html("article", {}, html("h3", {}, name, " ", html("small", {}, note)),
    chart({ title: `${name} ${note}`, x: { title: axis, low, high, ticks, scale, label }, y, lines }));
}

function binary(number) {
  const power = Math.min(3, Math.floor(Math.log2(number) / 10));
  return number / 1024 ** power + ["", "Ki", "Mi", "Gi"][power];
}

function drawSweeps(target, sweeps) {
  const advice = "This result has none. A sweep is benchmarks that differ in a setting, such as `copy/bytes=1024`: " +
    "register one with `cuda_compare.h`, or ask for a probe's whole family, as with `--only 'memory/*'`.";
  target.previousElementSibling.hidden = !SWEEPS.length;
  if (!SWEEPS.length) return target.replaceChildren(html("p", { class: "quiet" }, prose(advice)));
  paged(target, sweeps, 6, cards(sweepCard));
}
