// The rounds, the cause and the diff behind one row, in a dialog.

function roundAxis(rounds) {
  const ticks = Array.from({ length: rounds }, (_, index) => index + 1);
  return { title: "round", low: 0.5, high: rounds + 0.5, ticks, scale: (round) => round, label: String };
}

function ratioText(ratio) {
  const percent = Number((100 * (ratio - 1)).toFixed(2));
  return ratio > 0.5 && ratio < 2 ? `${percent > 0 ? "+" : ""}${percent}%` : `${Number(ratio.toPrecision(3))}×`;
}

const dialogWidth = () => Math.max(300, Math.min(600, innerWidth - 60));

function pairedRounds({ ratios, threshold, span }) {
  const band = [1 / (1 + threshold), 1 + threshold];
  const extent = [...ratios, ...band];
  const [low, high] = [least(extent) / (1 + threshold / 3), most(extent) * (1 + threshold / 3)];
  const near = { low, high, ticks: evenTicks(low, high), scale: (ratio) => ratio };
  const behind = (_, up, { left, right }) => [
    svg("rect", { class: "band", x: left, width: right - left, y: up(band[1]), height: up(band[0]) - up(band[1]) }),
    span && svg("path", { class: "step", d: `M${left} ${up(span[1])}H${right}` }),
  ];
  const points = ratios.map((ratio, index) => [index + 1, ratio, `round ${index + 1}: ${ratioText(ratio)}`]);
  const title = "The change in each round. The band is the threshold, and the dashed line the estimate.";
  const y = { ...(high / low < 20 ? near : amountAxis([low, high])), label: ratioText, title: "change" };
  const lines = [{ pen: 0, points, loose: true }];
  return [html("p", { class: "quiet" }, title),
    chart({ title, x: roundAxis(ratios.length), y, lines, behind, width: dialogWidth() })];
}

function unpairedRounds(row) {
  const isOf = (cell) => (it) =>
    it.cell === cell && it.benchmark === row.benchmark && it.metric === row.metric && it.gpu === row.gpu;
  const timings = [row.baseline, row.cell].map((cell) => DATA.timings.find(isOf(cell)));
  if (!timings.every((timing) => timing?.rounds.length)) return null;
  const lines = timings.map(({ cell, rounds, unit }, pen) =>
    ({ name: cell, pen, loose: true, points: rounds.map((value, index) => [index + 1, value, amount(value, unit)]) }));
  const x = roundAxis(most(timings.map((timing) => timing.rounds.length)));
  const y = { ...amountAxis(timings.flatMap((timing) => timing.rounds), timings[0].unit), title: row.metric };
  const title = "Each side's value in each of its runs.";
  return [html("p", { class: "quiet" }, title), chart({ title, x, y, lines, width: dialogWidth() })];
}

function verdictDetails(row) {
  const [before, after, change, interval, threshold] = row.words;
  const facts = [
    ["Cells", pairOf(row) + roleOf(row)],
    ["Values", before && after && `${before} → ${after}`],
    ["Change", change && `${change} ${interval}`],
    ["Threshold", threshold],
    ["Rounds", String(row.rounds)],
  ];
  return [
    html("h3", {}, badge(stateOf(row)), " ", subject(row)),
    html("dl", {}, facts.map(([name, value]) => value && [html("dt", {}, name), html("dd", {}, value)])),
    row.remarks.map((remark) => html("p", { class: "note" }, prose(remark))),
    row.ratios.length ? pairedRounds(row) : unpairedRounds(row),
  ];
}

function codeDetails({ sentences, diff }) {
  const kind = (line) => (/^(@@|--- |\+\+\+ )/.test(line) ? "quiet" : { "+": "added", "-": "removed" }[line[0]] ?? "");
  const lines = diff.map((line) => html("span", { class: kind(line) }, `${line}\n`));
  return [sentences.map((it) => html("p", {}, prose(it))), lines.length && html("pre", { class: "diff", tabindex: 0 }, lines)];
}

// A lead names a benchmark or a kernel in a pair of cells, and may leave the metric and the GPU open.
const LEAD_KEYS = ["name", "baseline", "cell", "metric", "gpu"];
const follow = (lead) => choose("open", LEAD_KEYS.map((key) => lead[key] ?? "").join("\t"));
const showRounds = (row) => follow({ ...row, name: row.benchmark });

function behind([name, baseline, cell, metric, gpu]) {
  const fits = (row) => row.benchmark === name && row.baseline === baseline && row.cell === cell &&
    [row.metric, ""].includes(metric) && [row.gpu, ""].includes(gpu);
  const rows = DATA.comparisons.filter(fits);
  const isIts = (it) => it.name === name && it.cells[0] === baseline && it.cells[1] === cell;
  return [rows.find((row) => row.metric === "device") ?? rows[0], DATA.code.find(isIts)];
}

function showDetails() {
  const lead = chosen("open").split("\t");
  const [row, code] = behind(lead);
  for (const open of document.querySelectorAll("dialog")) {
    open.close();
    open.remove();
    // After a reload nothing had the focus before it.
    if (document.activeElement === document.body) document.getElementById("filter")?.focus();
  }
  if (!row && !code) return;
  const close = (event) => {
    event.preventDefault();
    choose("open", "");
  };
  const dialog = html("dialog", { oncancel: close, onclick: (event) => (event.target === dialog ? close(event) : undefined) });
  dialog.append(html("div", {},
    html("button", { class: "close", onclick: close }, "Close"),
    row ? verdictDetails(row) : html("h3", {}, lead[0]),
    code && codeDetails(code)));
  document.body.append(dialog);
  dialog.showModal();
}

function linkRows() {
  for (const row of document.querySelectorAll("tr[data-lead]")) {
    const [lead, first] = [JSON.parse(row.dataset.lead), row.firstElementChild];
    if (!behind(LEAD_KEYS.map((key) => lead[key] ?? "")).some(Boolean)) continue;
    first.replaceChildren(html("button", { class: "lead", onclick: () => follow(lead) }, first.textContent));
  }
}
