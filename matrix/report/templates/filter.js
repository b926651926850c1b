// The filter. A cell stays if it matches every word, and has one of the statuses whose buttons are pressed.
const filter = document.getElementById("filter");
const search = filter.querySelector("input");
const buttons = [...filter.querySelectorAll("button")];
const links = [...document.querySelectorAll(".grid a")];
const CELLS = Object.values(details.cells);
const PARTS = new Set(CELLS.flatMap((cell) => cell.parts));
const AXES = new Set(CELLS.flatMap((cell) => cell.axes.map(([name]) => name)));
const STATUS_WORDS = new Map(STATUSES.flatMap((status) => [[classOf(status), status], [details.words[status], status]]));

const escaped = (text) => text.replace(/[.+^${}()|[\]\\]/g, "\\$&");
const hasStatus = (cell, status) => cell.builds.some((build) => build.status === status);

// The checks and cases that ran in a cell, or should have. One that does not apply says nothing about the cell.
function testsIn(cell) {
  const applies = ({ status }) => status !== "skipped";
  const checks = cell.builds.flatMap((build) => build.checks ?? []).filter(applies);
  return [...checks, ...checks.flatMap((check) => check.cases ?? []).filter(applies)];
}

const modelsIn = (cell) => cell.builds.flatMap((build) => build.models ?? []);
const namesIn = (cell) => [...testsIn(cell).map(({ name }) => name ?? ""), ...modelsIn(cell)];
const isWholeVersion = (term, version) => new RegExp(`^${escaped(term)}(?!\\d)`, "i").test(version);
const hasAxis = (cell, term, name) =>
  cell.axes.some(([axis, value]) => (!name || axis === name) && isWholeVersion(term, value));

// A version counts only whole, so that 2.1 does not find 2.10. 2.13.0 finds 2.13.0+cpu, and a 2.13 that has not run.
function hasVersion(cell, term) {
  const series = cell.parts[1];
  if (`${series}.`.startsWith(`${term}.`)) return true;
  const found = cell.builds.map((build) => build.version).filter(Boolean);
  if (!found.length) return term.startsWith(`${series}.`);
  return found.some((version) => isWholeVersion(term, version));
}

// A cell that has a flaky check is often green, or red for another check.
const isFlaky = (cell) => cell.flaky || testsIn(cell).some(({ status }) => status === "flaky");

function namePattern(term) {
  if (/[*?]/.test(term)) return new RegExp(`^${escaped(term).replaceAll("*", ".*").replaceAll("?", ".")}$`, "i");
  return new RegExp(escaped(term) + (/\.\d+$/.test(term) ? "(?!\\d)" : ""), "i");
}

function namesATest(term) {
  if (STATUS_WORDS.has(term) || PARTS.has(term) || /^\d/.test(term)) return false;
  const pattern = namePattern(term);
  return CELLS.some((cell) => testsIn(cell).some(({ name }) => pattern.test(name ?? "")));
}

// Two words can make one condition: an axis with its value, or a check with its status.
function pairMatcher(first, second) {
  if (AXES.has(first) && CELLS.some((cell) => hasAxis(cell, second, first))) {
    return (_, cell) => hasAxis(cell, second, first);
  }
  const [status, name] = STATUS_WORDS.has(first) ? [first, second] : [second, first];
  if (!STATUS_WORDS.has(status) || !namesATest(name)) return null;
  const pattern = namePattern(name);
  return (_, cell) => testsIn(cell).some((test) => test.status === STATUS_WORDS.get(status) && pattern.test(test.name));
}

function matchersOf([first, ...rest]) {
  if (!first) return [];
  const pair = rest.length && pairMatcher(first, rest[0]);
  return pair ? [pair, ...matchersOf(rest.slice(1))] : [matcher(first), ...matchersOf(rest)];
}

function matcher(term) {
  if (term === "flaky") return (_, cell) => isFlaky(cell);
  if (STATUS_WORDS.has(term)) return (_, cell) => hasStatus(cell, STATUS_WORDS.get(term));
  if (term === "partial") return (_, cell) => cell.builds.some((build) => build.partial);
  if (/^\d+\.\d[^*?]*$/.test(term)) {
    const isAFrameworks = CELLS.some((cell) => hasVersion(cell, term));
    return (_, cell) => (isAFrameworks ? hasVersion(cell, term) : hasAxis(cell, term));
  }
  if (PARTS.has(term)) return (_, cell) => cell.parts.includes(term);
  const pattern = namePattern(term);
  return (name, cell) => [name, ...namesIn(cell)].some((text) => pattern.test(text));
}

function hideWhatIsEmpty(grid) {
  const isShown = (part) => Boolean(part.querySelector("a:not([hidden])"));
  const rows = [...grid.querySelectorAll("tbody tr")];
  const headings = [...grid.querySelectorAll("th[scope=col]")];
  grid.hidden = !isShown(grid);
  for (const row of rows) row.hidden = !isShown(row);
  headings.forEach((heading, at) => {
    const squares = rows.map((row) => row.cells[at + 1]);
    heading.hidden = !squares.some(isShown);
    for (const square of squares) square.hidden = heading.hidden;
  });
  for (const processor of grid.querySelectorAll("th.processor")) {
    const under = headings.filter((heading) => heading.dataset.processor === processor.textContent && !heading.hidden);
    processor.hidden = !under.length;
    processor.colSpan = under.length || 1;
  }
}

const pressedStatuses = () => buttons.filter((button) => button.ariaPressed === "true").map((button) => button.value);
const shownLinks = () => links.filter((link) => !link.hidden);

// The filter belongs to the entry in the browser's history, so that it is still there on coming back to the page.
function rememberFilter() {
  history.replaceState({ text: search.value, statuses: pressedStatuses() }, "");
}

function applyFilter() {
  const terms = search.value.toLowerCase().replace("not run", "not-run").split(/[\s,]+/).filter(Boolean);
  const matchers = matchersOf(terms);
  const statuses = pressedStatuses();
  for (const link of links) {
    const name = link.hash.slice(1);
    const cell = details.cells[name];
    const inStatus = !statuses.length || statuses.some((status) => hasStatus(cell, status));
    link.hidden = !(inStatus && matchers.every((matches) => matches(name, cell)));
  }
  document.querySelectorAll(".grid").forEach(hideWhatIsEmpty);
  const shown = shownLinks().length;
  filter.querySelector("output").value = shown < links.length ? `Matching cells: ${shown}` : "";
  rememberFilter();
}

for (const button of buttons) {
  button.addEventListener("click", () => {
    button.ariaPressed = button.ariaPressed !== "true";
    applyFilter();
  });
}
search.addEventListener("input", applyFilter);
search.addEventListener("keydown", (event) => {
  const [first, second] = shownLinks();
  if (!first || !["Enter", "ArrowDown"].includes(event.key)) return;
  event.preventDefault();
  event.stopPropagation();
  if (event.key === "Enter" && !second) first.click();
  else first.focus();
});
addEventListener("hashchange", rememberFilter);
if (history.state) {
  search.value = history.state.text;
  for (const button of buttons) button.ariaPressed = history.state.statuses.includes(button.value);
  applyFilter();
}
filter.hidden = false;
