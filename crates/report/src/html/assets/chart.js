// Line charts. Lines differ in dash and marker as well as in colour.

const DASHES = ["", "7 4", "2 3", "10 3 2 3"];
const MARKERS = [
  "M-3 0a3 3 0 1 0 6 0a3 3 0 1 0-6 0",
  "M-3-3h6v6h-6z",
  "M0-4l4 7h-8z",
  "M0-4l4 4-4 4-4-4z",
  "M0 4l4-7h-8z",
];
const UNITS = new Map([["ns", [" ns", " µs", " ms", " s"]], ["bytes", [" B", " kB", " MB", " GB"]]]);
const COLOURS = 6;
const MOST_MARKERS = 40;

// Beyond the chosen colours, hues go round by the golden angle, and so never repeat.
const colour = (index) => (index < COLOURS ? `var(--pen${index})` : `oklch(var(--pen-light) 0.15 ${(index * 137.5) % 360})`);
const pen = (index) => ({ class: "pen", style: `color: ${colour(index)}`, "stroke-dasharray": DASHES[index % DASHES.length] });

const marker = (index, x, y, title) =>
  svg("path", { class: "marker", d: MARKERS[index % MARKERS.length], transform: `translate(${x} ${y})` },
    title && svg("title", {}, title));

function amount(value, unit, digits = 3) {
  const steps = UNITS.get(unit) ?? ["", "k", "M", "G"];
  const power = Math.min(3, Math.max(0, Math.floor(Math.log10(value) / 3)));
  return Number((value / 1000 ** power).toPrecision(digits)) + steps[power];
}

function evenTicks(low, high) {
  const rough = (high - low) / 4;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].map((times) => times * power).find((step) => step >= rough);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step);
}

// An axis for positive amounts. It spans at least 10%, so that noise does not look like a change.
function amountAxis(values, unit, linear = false) {
  const [low, high] = [least(values) / 1.05, most(values) * 1.05];
  const label = (value) => amount(value, unit, 4);
  if (linear || high / low < 20) return { low, high, ticks: evenTicks(low, high), scale: (value) => value, label };
  const [first, last] = [Math.ceil(Math.log10(low)), Math.floor(Math.log10(high))];
  const powers = Array.from({ length: last - first + 2 }, (_, index) => 10 ** (first + index - 1));
  const ticks = powers.flatMap((power) => (high / low < 300 ? [power, 3 * power] : [power]));
  return { low, high, ticks: ticks.filter((tick) => tick >= low && tick <= high), scale: Math.log, label };
}

// Axes are {title, low, high, ticks, scale, label}, and lines {name, pen, points: [x, y, title][], loose}.
// `behind` draws below the lines, given the functions that place a value.
function chart({ title, x, y, lines, behind = () => [], width = 360 }) {
  const [left, right, top, bottom] = [58, width - 14, 24, 188];
  const placer = ({ low, high, scale }, from, to) => (value) =>
    +(from + ((scale(value) - scale(low)) / (scale(high) - scale(low) || 1)) * (to - from)).toFixed(1);
  const [across, up] = [placer(x, left + 8, right - 8), placer(y, bottom, top)];

  const rules = y.ticks.map((tick) => [
    svg("path", { class: "rule", d: `M${left} ${up(tick)}H${right}` }),
    svg("text", { x: left - 6, y: up(tick) + 4, "text-anchor": "end" }, y.label(tick)),
  ]);
  let free = -Infinity;
  const labels = x.ticks.map((tick) => {
    const half = 3.3 * x.label(tick).length;
    const middle = Math.min(across(tick), width - half);
    if (middle - half < free) return null;
    free = middle + half + 8;
    return svg("text", { x: middle, y: bottom + 17, "text-anchor": "middle" }, x.label(tick));
  });
  const drawn = lines.map(({ pen: index, points, loose }) => {
    const path = "M" + points.map(([x, y]) => `${across(x)} ${up(y)}`).join("L");
    const stride = loose ? 1 : Math.ceil(points.length / MOST_MARKERS) ** 2;
    const marked = points.filter((_, place) => place % stride === 0);
    return svg("g", pen(index), !loose && svg("path", { d: path }),
      marked.map(([x, y, title]) => marker(index, across(x), up(y), title)));
  });
  const titles = [
    svg("text", { class: "title", x: 0, y: 11 }, y.title),
    svg("text", { class: "title", x: (left + right) / 2, y: bottom + 35, "text-anchor": "middle" }, x.title),
  ];
  const frame = { class: "chart", viewBox: `0 0 ${width} 228`, role: "img", "aria-label": title };
  return [svg("svg", frame, behind(across, up, { left, right, top, bottom }), rules, labels, titles, drawn), legend(lines)];
}

function legend(lines) {
  const entry = ({ name, pen: index, loose }) => {
    const sample = svg("g", pen(index), !loose && svg("path", { d: "M0 6H28" }), marker(index, 14, 6));
    return html("span", {}, svg("svg", { width: 28, height: 12 }, sample), name);
  };
  return html("p", { class: "legend" }, lines.filter((line) => line.name).map(entry));
}
