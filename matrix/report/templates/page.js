"use strict";
// A cell opens by its link and CSS alone. This adds the filter and the keys.
const filter = document.getElementById("filter");
const search = filter.querySelector("input");
const buttons = [...filter.querySelectorAll("button")];
const links = [...document.querySelectorAll(".grid a")];
const panelOf = (link) => document.getElementById(link.id.slice("at-".length));
const openPanel = () => document.querySelector(".panel:target");

function matches(link, term) {
  const name = panelOf(link).id;
  // A version counts only whole, so that 2.1 does not find 2.10.
  if (/^\d+\.\d+$/.test(term)) return name.includes(`-${term}-`);
  link.words ??= [name, ...[...panelOf(link).querySelectorAll(".check b")].map((it) => it.textContent)].join(" ");
  return link.words.toLowerCase().includes(term);
}

function applyFilter() {
  const terms = search.value.toLowerCase().split(/[\s,]+/).filter(Boolean);
  const states = buttons.filter((it) => it.getAttribute("aria-pressed") === "true").map((it) => `.${it.value}`);
  for (const link of links) {
    const inState = !states.length || link.querySelector(states.join());
    link.hidden = !(inState && terms.every((term) => matches(link, term)));
  }
  for (const part of document.querySelectorAll(".grid tbody tr, .grid")) {
    part.hidden = !part.querySelector("a:not([hidden])");
  }
  const shown = links.filter((link) => !link.hidden).length;
  filter.querySelector("output").value = shown < links.length ? `${shown} of ${links.length} cells` : "";
}

function neighbour(link, [down, right]) {
  const rows = link.closest("tbody").rows;
  let row = link.closest("tr").sectionRowIndex;
  let column = link.parentElement.cellIndex;
  for (let square; (square = rows[(row += down)]?.cells[(column += right)]); ) {
    const next = square.querySelector("a:not([hidden])");
    if (next) return next;
  }
  return link;
}

function markOpenCell() {
  document.querySelector("[aria-current]")?.removeAttribute("aria-current");
  const panel = openPanel();
  if (panel) document.getElementById(`at-${panel.id}`).setAttribute("aria-current", "true");
}

function close(panel) {
  // Following the link to the cell would scroll the page, and lose the reader's place.
  const place = [scrollX, scrollY];
  location.hash = `at-${panel.id}`;
  scrollTo(...place);
  document.getElementById(`at-${panel.id}`).focus({ preventScroll: true });
}

const STEPS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
addEventListener("keydown", (event) => {
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  if (event.key === "Escape" && openPanel()) close(openPanel());
  else if (event.key === "/" && event.target !== search) search.focus();
  else if (event.key in STEPS && event.target.matches(".grid a")) neighbour(event.target, STEPS[event.key]).focus();
  else return;
  event.preventDefault();
});
addEventListener("click", (event) => {
  if (!event.target.matches(".close")) return;
  event.preventDefault();
  close(openPanel());
});
for (const button of buttons) {
  button.addEventListener("click", () => {
    button.setAttribute("aria-pressed", button.getAttribute("aria-pressed") !== "true");
    applyFilter();
  });
}
search.addEventListener("input", applyFilter);
addEventListener("hashchange", markOpenCell);
addEventListener("load", markOpenCell);
filter.hidden = false;
