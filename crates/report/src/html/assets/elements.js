// Building elements. Text only ever goes in as text, so no name can become markup.
"use strict";

const DATA = JSON.parse(document.getElementById("data").textContent);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const breakable = (name) => name.split(/(?<=\/)/).map((part) => [part, html("wbr")]);

// Words between backticks are code.
function prose(text) {
  const pieces = text.split("`");
  return pieces.length % 2 ? pieces.map((piece, place) => (place % 2 ? html("code", {}, piece) : piece)) : text;
}

const unique = (items) => [...new Set(items)];
const least = (numbers) => numbers.reduce((a, b) => Math.min(a, b), Infinity);
const most = (numbers) => numbers.reduce((a, b) => Math.max(a, b), -Infinity);

// Lists of the items that share a key, in the order of their first items.
function groups(items, key) {
  const found = new Map();
  for (const item of items) {
    const name = key(item);
    if (found.has(name)) found.get(name).push(item);
    else found.set(name, [item]);
  }
  return [...found.values()];
}

// Shows a section and its link, and gives the element to draw in.
function reveal(id) {
  for (const element of document.querySelectorAll(`#${id}, nav [href="#${id}"]`)) element.hidden = false;
  return document.querySelector(`#${id} .drawing`);
}

// Draws only the first items, and more on request, which keeps a large report quick.
function paged(target, items, size, draw) {
  const rest = items.length - size;
  // The button is about to go, so the first new item takes the focus.
  const more = () => {
    const entries = () => target.querySelectorAll(".change, .heat tbody tr, article");
    const known = entries().length;
    paged(target, items, size * 4, draw);
    const first = entries()[known];
    if (!first.matches("button")) first.tabIndex = -1;
    first.focus();
  };
  target.replaceChildren(items.length ? draw(items.slice(0, size)) : html("p", {}, "Nothing matches."));
  if (rest > 0) target.append(html("button", { class: "more", onclick: more }, `Show more (${rest} left)`));
}

function scrolling(header, rows, kind) {
  const head = html("thead", {}, html("tr", {}, header.map((name) => html("th", {}, name))));
  const attributes = { class: kind, style: `--columns: ${header.length}` };
  return html("div", { class: "scroll" }, html("table", attributes, head, html("tbody", {}, rows)));
}
