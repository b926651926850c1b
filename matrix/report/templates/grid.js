// The filter, and the keys that move about the grid.
const filter = document.getElementById("filter");
const search = filter.querySelector("input");
const buttons = [...filter.querySelectorAll("button")];
const links = [...document.querySelectorAll(".grid a")];
const STEPS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

function matches(cell, term) {
  // A version counts only whole, so that 2.1 does not find 2.10.
  if (/^\d+\.\d+$/.test(term)) return cell.includes(`-${term}-`);
  const names = details.cells[cell].flatMap((standing) => standing.checks.map((check) => check.name ?? ""));
  return [cell, ...names].some((name) => name.toLowerCase().includes(term));
}

function applyFilter() {
  const terms = search.value.toLowerCase().split(/[\s,]+/).filter(Boolean);
  const states = buttons.filter((it) => it.getAttribute("aria-pressed") === "true").map((it) => it.value);
  for (const link of links) {
    const cell = link.hash.slice(1);
    const inState = !states.length || details.cells[cell].some((it) => states.includes(it.state));
    link.hidden = !(inState && terms.every((term) => matches(cell, term)));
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

addEventListener("keydown", (event) => {
  if (event.altKey || event.ctrlKey || event.metaKey) return;
  if (event.key === "/" && event.target !== search) search.focus();
  else if (event.key in STEPS && event.target.matches(".grid a")) neighbour(event.target, STEPS[event.key]).focus();
  else return;
  event.preventDefault();
});
for (const button of buttons) {
  button.addEventListener("click", () => {
    button.setAttribute("aria-pressed", button.getAttribute("aria-pressed") !== "true");
    applyFilter();
  });
}
search.addEventListener("input", applyFilter);
filter.hidden = false;
