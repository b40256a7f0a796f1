// Comparisons, as a heat map and as a list with intervals.

// From worst to best. Each has a sign, so that none depends on its colour.
const SIGNS = { wrong: "✕", slower: "▲", faster: "▼", unmeasured: "∅", undecided: "?", same: "=", skipped: "–" };

const stateOf = (row) => (row.skipped ? "skipped" : row.verdict);
const sizeOf = (row) => (row.span ? Math.abs(Math.log(row.span[1])) : 0);
const pairOf = (row) => `${row.baseline} → ${row.cell}`;
const roleOf = (row) => (row.gated ? "" : row.accepted ? ", accepted" : ", not gated");
const badge = (state, text = state) => html("span", { class: `badge ${state}` }, `${SIGNS[state]} ${text}`);

function subject(row) {
  const note = [row.metric, SEVERAL_GPUS && row.gpu].filter(Boolean).join(", ");
  return [breakable(row.benchmark), " ", html("small", {}, note)];
}

function square(row) {
  if (!row) return html("td");
  const state = stateOf(row);
  const strength = Math.min(1, Math.log1p(sizeOf(row) / Math.log1p(row.threshold || 1)) / 3);
  const attributes = {
    class: state,
    style: `--strength: ${strength.toFixed(2)}`,
    title: `${state}: ${pairOf(row)} ${row.words[3]}`,
    onclick: () => showRounds(row),
  };
  const text = row.verdict === "wrong" || !row.span ? state : row.words[2];
  return html("td", {}, html("button", attributes, `${SIGNS[state]} ${text}`, row.accepted && " accepted"));
}

// `shown` chooses and orders the rows and columns; their other squares are drawn too.
function drawMatrix(target, shown) {
  const columns = groups(shown, (row) => row.column);
  // A phone shows two columns or so, which should be the ones that the order puts first.
  if (innerWidth > 900) columns.sort((a, b) => a[0].column - b[0].column);
  const title = (rows) => {
    const role = rows.some((row) => row.gated || row.accepted) ? "" : ", not gated";
    return [rows[0].cell, html("small", {}, `vs ${rows[0].baseline}${role}`)];
  };
  const line = (squares) => html("tr", {},
    html("th", { scope: "row" }, subject(squares.values().next().value)),
    columns.map(([{ column }]) => square(squares.get(column))));
  const draw = (lines) => scrolling(["", ...columns.map(title)], lines.map(line), "heat");
  const size = Math.max(2, Math.min(12, Math.floor(1000 / columns.length)));
  paged(target, unique(shown.map((row) => row.siblings)), size, draw);
}

// In units of the row's own threshold, and compressed far from it, so that all bands are equally wide.
function intervalPlot({ span, threshold }) {
  if (!span || !threshold) return null;
  const place = (thresholds) => 100 + Math.max(-96, Math.min(96, 26 * Math.asinh(thresholds)));
  const [low, point, high] = span.map((ratio) => place(Math.log(ratio) / Math.log1p(threshold)));
  return svg("svg", { viewBox: "0 0 200 22", "aria-hidden": true },
    svg("rect", { class: "band", x: place(-1), width: place(1) - place(-1), height: 22 }),
    svg("path", { class: "zero", d: "M100 0V22" }),
    svg("path", { class: "span", d: `M${low} 11H${high}M${low} 6v10M${high} 6v10` }),
    svg("circle", { cx: point, cy: 11, r: 3.5 }));
}

function changeRow(row) {
  const [before, after, change, interval, threshold] = row.words;
  const why = !row.span || row.verdict === "wrong" ? row.remarks[0] : row.accepted && row.remarks.at(-1);
  const reason = why && html("small", {}, prose(why));
  return html("button", { class: `change ${stateOf(row)}`, onclick: () => showRounds(row) },
    badge(stateOf(row)),
    html("span", { class: "name" }, html("span", {}, subject(row)),
      html("small", {}, pairOf(row) + roleOf(row)), reason),
    html("span", { class: "values" }, `${before || "–"} → ${after || "–"}`),
    html("span", { class: "size" }, html("b", {}, change), html("small", {}, interval)),
    html("span", { class: "plot" }, intervalPlot(row), row.span && html("small", {}, `δ ${threshold}`)));
}

function drawChanges(target, shown) {
  const axis = html("p", { class: "interval-axis" }, html("small", {}, "less ← change, in thresholds δ → more"));
  paged(target, shown, 15, (rows) => html("div", { class: "list" }, axis, rows.map(changeRow)));
}
