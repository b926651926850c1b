// The panel shows the cell that the address names after its #, so a cell can be linked to and Back closes it.
const details = JSON.parse(document.getElementById("details").textContent);
const panel = document.getElementById("panel");
const linkTo = (cell) => document.querySelector(`.grid a[href="#${cell}"]`);
let opener = null;

// Strings become text nodes, never markup.
function element(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  node.append(...children.flat(2).filter(Boolean));
  return node;
}

const badge = (state, partial) =>
  element(`span.badge.${state.replace(" ", "-")}`, details.labels[state], partial && "*");
const facts = (pairs = []) => element("dl", pairs.map(([name, value]) => [element("dt", name), element("dd", value)]));
const listing = (text) => Object.assign(element("pre", text), { tabIndex: 0 });

const caseView = ([name, state, reason]) => element("li", badge(state), " ", name, " ", element("span.quiet", reason));

function checkView(check) {
  const view = element(
    "details.check",
    element("summary", badge(check.state), " ", element("b", check.name), " ", element("span.quiet", check.time)),
    check.reason && element("p", check.reason),
    check.advice && element("p.advice", check.advice),
    check.cases && element("ul.cases", check.cases.map(caseView)),
    check.log && listing(check.log),
    facts(check.facts),
  );
  view.open = ["failed", "error"].includes(check.state);
  return view;
}

function barView([name, kind, start, length, time]) {
  const bar = element(`i.${kind}`);
  Object.assign(bar.style, { left: `${100 * start}%`, width: `${100 * length}%` });
  return element("li", element("span", name), element("span", bar), element("span", time));
}

function standingView(standing) {
  const packages = details.packages[standing.packages];
  return element(
    "article",
    element("p", badge(standing.state, standing.partial), " ", standing.tested),
    facts(standing.facts),
    element("h3", "Checks"),
    standing.checks.map(checkView),
    standing.timelines.filter((it) => it.bars.length).map((it) => [
      element("h3", "Timeline ", element("span.quiet", it.caption)),
      element("ol.timeline", it.bars.map(barView)),
    ]),
    packages && element("details", element("summary", `Packages: ${packages.split("\n").length}`), listing(packages)),
  );
}

function showAddressedCell() {
  const cell = location.hash.slice(1);
  document.querySelector("[aria-current]")?.removeAttribute("aria-current");
  panel.hidden = !Object.hasOwn(details.cells, cell);
  if (panel.hidden) return opener?.focus({ preventScroll: true });
  opener = document.activeElement.matches("main a") ? document.activeElement : linkTo(cell);
  linkTo(cell).setAttribute("aria-current", "true");
  panel.querySelector("h2").textContent = cell;
  panel.querySelector("div").replaceChildren(...details.cells[cell].map(standingView));
  // A log's last words matter most.
  for (const log of panel.querySelectorAll(".check pre")) log.scrollTop = log.scrollHeight;
  panel.scrollTop = 0;
  panel.focus();
}

function closePanel() {
  // An empty fragment would scroll to the top, and lose the reader's place.
  location.hash = "closed";
}

panel.querySelector("button").addEventListener("click", closePanel);
addEventListener("keydown", (event) => event.key === "Escape" && !panel.hidden && closePanel());
addEventListener("hashchange", showAddressedCell);
showAddressedCell();
