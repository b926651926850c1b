// The parts of a cell's panel.
const isRed = ({ status }) => status === "failed" || status === "error";
const warningViews = (sentences = []) => sentences.map((sentence) => element("p.warning", `Warning: ${sentence}`));
const ownLineView = (text) => element("p.at", element("code", text));

function caseView(test) {
  return element(
    "li",
    element("div", badge(test), " ", test.name, " ", element("span.quiet", test.reason)),
    test.at && ownLineView(test.at),
    test.advice && element("p.advice", test.advice),
    test.traceback && listing(test.traceback),
  );
}

function casesView(cases) {
  const failed = cases.filter((test) => test.status === "failed");
  const others = cases.filter((test) => test.status !== "failed");
  const rest = element("ul.cases.others", others.map(caseView));
  if (!failed.length) return rest;
  return [
    element("ul.cases", failed.map(caseView)),
    others.length > 0 && element("details", element("summary", `Other cases: ${others.length}`), rest),
  ];
}

function checkView(check) {
  const notes = [check.model && `on ${check.model}`, check.time, check.warnings && "with a warning"].filter(Boolean);
  const view = element(
    "details.check",
    element("summary", badge(check), " ", element("b", check.name), " ", element("span.quiet", notes.join(", "))),
    check.at && ownLineView(check.at),
    check.rerun && command(check.rerun),
    check.reason && element("p", check.reason),
    check.advice && element("p.advice", check.advice),
    warningViews(check.warnings),
    check.cases && casesView(check.cases),
    check.log && listing(check.log),
    facts(check.facts),
  );
  view.open = isRed(check);
  return view;
}

function skippedView(checks) {
  const summary = element("summary.quiet", `Not applying here: ${checks.map((check) => check.name).join(", ")}`);
  return element("details.not-applying", summary, facts(checks.map((check) => [check.name, check.reason])));
}

function barView([name, kind, start, length, time]) {
  const bar = element(`i.${kind}`);
  Object.assign(bar.style, { left: `${100 * start}%`, width: `${100 * length}%` });
  return element("li", element("span", name), element("span", bar), element("span", time));
}

function timelineView({ caption, bars }) {
  if (!bars.length) return null;
  return [element("h3", "Timeline ", element("span.quiet", caption)), element("ol.timeline", bars.map(barView))];
}

// `context` is what the cell's other versions and earlier runs say. It follows the checks of the first build shown.
function buildView(build, context) {
  const packages = details.packages[build.packages];
  const { checks = [], timelines = [] } = build;
  const skipped = checks.filter((check) => check.status === "skipped");
  return element(
    "article",
    element("p", badge(build), " ", build.tested),
    build.comparison && element("p.comparison", build.comparison),
    warningViews(build.warnings),
    checks.filter((check) => check.status !== "skipped").map(checkView),
    skipped.length > 0 && skippedView(skipped),
    context,
    build.facts && [element("h3", "Where it ran"), facts(build.facts)],
    timelines.map(timelineView),
    packages && element("details", element("summary", `Packages: ${packages.split("\n").length}`), listing(packages)),
  );
}

function boundariesView(boundaries) {
  if (!boundaries.length) return null;
  const items = boundaries.map(({ text, packages }) => element("li", `${text}. `, element("span.quiet", packages)));
  return element("section.boundaries", element("h3", "Version boundaries"), element("ul", items));
}

// `axis` has the time and the name of every recent run, so that one run is at one place in all the plots.
function plotView({ name, points }, axis) {
  const [width, height, margin] = [140, 26, 4];
  const values = points.map(([, value]) => value);
  const times = axis.map(([time]) => time);
  const [start, end] = [Math.min(...times), Math.max(...times)];
  // The scale reaches zero, so that noise looks like noise.
  const [low, high] = [Math.min(0, ...values), Math.max(0, ...values)];
  const places = points.map(([run, value]) => [
    margin + ((times[run] - start) * (width - 2 * margin)) / (end - start || 1),
    height - margin - ((value - low) * (height - 2 * margin)) / (high - low || 1),
  ]);
  const dots = points.map(([run, value], at) => {
    const [cx, cy] = places[at];
    return drawing("circle", { cx, cy, r: 2 }, drawing("title", {}, `${value}, ${axis[run][1]}`));
  });
  const change = `${values[0]} → ${values.at(-1)}`;
  const plot = drawing(
    "svg",
    { width, height, role: "img" },
    drawing("title", {}, `${name}: from ${values[0]} to ${values.at(-1)} in ${values.length} runs`),
    drawing("polyline", { points: places.join(" ") }),
    ...dots,
  );
  return element("li", element("span", name), plot, element("span", change));
}

function historyView({ caption, runs, notes, axis, plots }) {
  const squares = runs.map(([status, title]) =>
    Object.assign(element(`i.${classOf(status)}`, details.symbols[status]), { title: `${status}: ${title}` }),
  );
  return element(
    "section.history",
    element("h3", "History ", element("span.quiet", `${caption}, the newest last`)),
    element("p.runs", squares),
    notes.map((note) => element("p", note)),
    element("ul.plots", plots.map((plot) => plotView(plot, axis))),
  );
}
