// What the reader has chosen. It lives in the address, and so survives a reload and Back.

const view = () => new URLSearchParams(location.hash.slice(1));
const chosen = (key) => view().get(key) ?? "";

let shownView = null;
const watchers = [];

// `changed` is called at the start, and whenever one of these keys has changed.
const watch = (keys, changed) => watchers.push([keys, changed]);

function showView() {
  const before = shownView;
  shownView = view();
  for (const [keys, changed] of watchers) {
    if (!before || keys.some((key) => before.get(key) !== shownView.get(key))) changed();
  }
}

// Typing makes one step in the history, and not one for each letter.
function choose(key, value, isTyping = false) {
  const next = view();
  const step = isTyping && next.has(key) ? "replaceState" : "pushState";
  if (value) next.set(key, value);
  else next.delete(key);
  history[step](null, "", `#${next}`);
  showView();
}

function matches(text) {
  return shownWords().every((word) => text.includes(word));
}

let words = ["", []];
function shownWords() {
  const typed = shownView.get("filter") ?? "";
  if (words[0] !== typed) words = [typed, typed.toLowerCase().split(/\s+/)];
  return words[1];
}

function searchBox(placeholder) {
  const oninput = (event) => choose("filter", event.target.value, true);
  const box = html("input", { id: "filter", type: "search", placeholder, "aria-label": placeholder, oninput });
  watch(["filter"], () => (box.value = chosen("filter")));
  return box;
}

function menu(id, label, options) {
  const choices = options.map(([value, text]) => html("option", { value }, text));
  const onchange = (event) => choose(id, event.target.value);
  const select = html("select", { id, "aria-label": label, onchange }, choices);
  watch([id], () => (select.value = options.some(([value]) => value === chosen(id)) ? chosen(id) : options[0][0]));
  return select;
}

// The sections that no script draws. A diff goes with the text above it.
function filterProse() {
  for (const section of document.querySelectorAll("section:not(#machine, :has(.drawing))")) {
    const all = ":scope > :is(p, pre, details), :scope > .scroll tbody tr, :scope > ul > li, article, .bars";
    const [title, items] = [section.querySelector("h2").textContent, [...section.querySelectorAll(all)]];
    for (const item of items) {
      const text = `${title} ${item.textContent}`.toLowerCase();
      item.hidden = item.matches("pre") ? item.previousElementSibling.hidden : !matches(text);
    }
    section.classList.toggle("unmatched", items.length > 0 && items.every((item) => item.hidden));
  }
}

function start() {
  for (const link of document.querySelectorAll("nav a")) {
    link.onclick = (event) => {
      event.preventDefault();
      choose("at", link.hash.slice(1));
      goToSection();
    };
  }
  watch(["filter"], filterProse);
  watch(["at"], goToSection);
  const bar = document.getElementById("controls");
  const clearBar = () => document.documentElement.style.setProperty("--bar", `${bar.offsetHeight + 8}px`);
  new ResizeObserver(clearBar).observe(bar);
  clearBar();
  addEventListener("popstate", showView);
  showView();
}

function goToSection() {
  const section = document.getElementById(chosen("at"));
  section?.scrollIntoView();
  section?.focus({ preventScroll: true });
}
