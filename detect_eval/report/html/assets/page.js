// Shows the part of the data that belongs to the class, score threshold and tabs in the address.

const data = JSON.parse(byId("data").textContent);
const ALL = "all";
const MOST_CONFUSIONS = 7;
const MATRIX_CLASSES = 20;
const MATRIX_PART = 16;
const LARGEST_MATRIX = 100;
const classKeys = Object.keys(data.names);
const state = { chosen: null, stop: null, wholeMatrix: false };

// Score threshold

// After the thresholds that all classes share come two stops at which each class has its own.
const { stops } = data.slider;
const BEST_STOP = stops.length;
const OWN_STOP = stops.length + 1;

function nearestStop(threshold) {
  const distance = (at) => Math.abs(stops[at] - threshold);
  return stops.reduce((nearest, _, at) => (distance(at) < distance(nearest) ? at : nearest), 0);
}

function stopOf(score) {
  if (score === "best") return BEST_STOP;
  return score && Number.isFinite(Number(score)) ? nearestStop(Number(score)) : OWN_STOP;
}

// The chosen class's threshold at the current stop. Of all classes there may be no single one.
const threshold = () =>
  stops[state.stop] ?? data.slider[state.stop === BEST_STOP ? "best" : "own"][state.chosen] ?? null;

// TP, FP, FN, P, R and F1 at the current stop. A class has a row only for the stops where they change.
const countsOf = (key) => data.slider.rows[key].findLast(([stop]) => stop <= state.stop).slice(1);

// Fills as many cells as there are with P, R, F1, TP, FP and FN.
function writeCounts(cells, key) {
  const values = countsOf(key);
  const texts = [...values.slice(3).map(rate), ...values.slice(0, 3).map(count)];
  cells.forEach((cell, at) => {
    if (cell.textContent !== texts[at]) cell.textContent = texts[at];
  });
}

function showThreshold() {
  const value = threshold();
  byId("threshold").value = value ?? "";
  byId("slider").value = value === null ? 0 : nearestStop(value);
  byId("slider").setAttribute("aria-valuetext", value ?? "each class's own");
  byId("best").setAttribute("aria-pressed", state.stop === BEST_STOP);
  byId("reset").hidden = state.stop === OWN_STOP;
  fill("printed-threshold", value ?? "of each class");
  fill("snapped");
  if (data.hasScores)
    for (const row of all("#table tr[data-class]")) writeCounts([...row.cells].slice(-3), row.dataset.class);
  writeCounts(all(".counts dd"), state.chosen);
  showCurve();
}

function typeThreshold() {
  const typed = byId("threshold").valueAsNumber;
  go({ score: Number.isNaN(typed) ? null : stops[nearestStop(typed)] });
  showThreshold();
  if (typed !== threshold() && !Number.isNaN(typed))
    fill("snapped", `This is the nearest to ${typed} that the page holds.`);
}

function showCurve() {
  const key = state.chosen;
  if (!data.curves[0].lines[key]) return fill("curve", note("There are no objects, so there is no recall and no AP."));
  const series = data.curves.map(({ label, lines }, at) => ({ kind: at ? "second" : "main", label, line: lines[key] }));
  if (!data.hasScores) {
    const dotted = series.map((one) => ({ ...one, dots: one.line.map(([x, y]) => [x, y, 3, `${x}: ${rate(y)}`]) }));
    return fill("curve", chart(data.measure, "F1", dotted));
  }
  const [precision, recall] = countsOf(key).slice(3);
  const dots = precision === null ? [] : [[recall, precision, 5, `P ${rate(precision)}, R ${rate(recall)}`]];
  const pooled = key === ALL && classKeys.length > 1 ? " All classes are pooled." : "";
  fill(
    "curve",
    chart("Recall", "Precision", [...series, { kind: "point", label: "at the threshold", dots }]),
    note(
      `The best precision that a threshold gives with at least this recall. Up and to the right is better.${pooled}`,
    ),
  );
}

// Errors and confusions

function showErrors() {
  const rows = data.errors[state.chosen].map(([cost, number], at) => {
    const [name, meaning] = data.errorTypes[at];
    return [
      [name, el("small", {}, meaning)],
      cost ?? 0,
      [el("b", {}, rate(cost)), el("small", {}, `${count(number)}×`)],
    ];
  });
  fill("costs", bars(rows));
}

const involves = ([truth, detected]) => [ALL, truth, detected].includes(state.chosen);
const acrossClasses = data.confusion.filter(
  ([truth, detected]) => truth !== null && detected !== null && truth !== detected,
);

function showConfusions() {
  const rows = acrossClasses
    .filter(involves)
    .slice(0, MOST_CONFUSIONS)
    .map(([truth, detected, number]) => [`${data.names[truth]} → ${data.names[detected]}`, number, count(number)]);
  const none =
    classKeys.length > 1 ? "No object is taken for another class." : "One class has no other to be taken for.";
  fill("confusions", rows.length ? bars(rows) : el("p", { class: "soft" }, none));
}

// All classes if they fit, and otherwise those of the largest confusions.
function matrixClasses() {
  if (state.wholeMatrix || classKeys.length <= MATRIX_CLASSES) return classKeys;
  const ranked = state.chosen === ALL ? [...acrossClasses, ...data.confusion] : acrossClasses.filter(involves);
  const keys = new Set([state.chosen, ...ranked.flatMap((cell) => cell.slice(0, 2))]);
  return [...keys]
    .filter((key) => key in data.names)
    .slice(0, MATRIX_PART)
    .sort((a, b) => a - b);
}

function showMatrix() {
  const keys = [...matrixClasses(), null];
  const counts = new Map(data.confusion.map(([truth, detected, number]) => [`${truth} ${detected}`, number]));
  const shade = (number) => 8 + (52 * Math.log1p(number)) / Math.log1p(data.confusion[0][2]);
  const heading = (key, background) => {
    const name = data.names[key] ?? background;
    return el("th", { class: key === state.chosen ? "chosen" : "", title: name }, el("span", {}, name));
  };
  const cell = (truth, detected) => {
    const number = counts.get(`${truth} ${detected}`);
    if (!number) return el("td");
    const title = `${data.names[truth] ?? "nothing"} → ${data.names[detected] ?? "missed"}`;
    return el(
      "td",
      { class: truth === detected ? "right" : "", style: `--share:${shade(number)}%`, title },
      count(number),
    );
  };
  const head = el(
    "tr",
    {},
    el("th"),
    keys.map((key) => heading(key, "(missed)")),
  );
  const rows = keys.map((truth) =>
    el(
      "tr",
      {},
      heading(truth, "(nothing)"),
      keys.map((detected) => cell(truth, detected)),
    ),
  );
  fill(
    "matrix",
    el(
      "table",
      { class: keys.length <= 10 ? "few" : "", style: `--columns:${keys.length}` },
      el("thead", {}, head),
      el("tbody", {}, rows),
    ),
  );

  const toggle = el("button", { class: "pill", "aria-pressed": state.wholeMatrix }, "Show all classes");
  toggle.addEventListener("click", () => {
    state.wholeMatrix = !state.wholeMatrix;
    showMatrix();
  });
  const which = state.chosen === ALL ? "those of the largest confusions" : "this one and those it is confused with";
  const part = state.wholeMatrix ? "" : `${keys.length - 1} of ${count(classKeys.length)} classes: ${which}`;
  byId("matrix-choice").hidden = classKeys.length <= MATRIX_CLASSES;
  fill("matrix-choice", el("h3", {}, part), classKeys.length <= LARGEST_MATRIX ? toggle : []);
}

// The whole page

function showReliability() {
  const most = Math.max(...data.reliability.map((bin) => bin[2]));
  const dots = data.reliability.map(([score, precision, number]) => [
    score,
    precision,
    3 + 6 * Math.sqrt(number / most),
    `${count(number)} detections: mean score ${rate(score)}, precision ${rate(precision)}`,
  ]);
  const ideal = {
    kind: "second",
    label: "calibrated",
    line: [
      [0, 0],
      [1, 1],
    ],
  };
  fill("reliability", chart("Score", "Precision", [ideal, { kind: "main", label: "this model", line: dots, dots }]));
}

function showClass() {
  const key = state.chosen;
  for (const row of all("tr[data-class]")) row.classList.toggle("chosen", row.dataset.class === key);
  for (const subject of all(".subject")) subject.textContent = `· ${data.names[key] ?? "all classes"}`;
  byId("clear").hidden = key === ALL;
  fill("clear", `✕ ${data.names[key] ?? ""}`);
  showErrors();
  showConfusions();
  showMatrix();
}

// Brings the page into line with the address, drawing only what has changed.
function show() {
  const view = address.read();
  const chosen = classKeys.includes(view.get("class")) ? view.get("class") : ALL;
  const stop = stopOf(view.get("score"));
  const [isNewClass, isNewStop] = [chosen !== state.chosen, stop !== state.stop];
  Object.assign(state, { chosen, stop });
  if (isNewClass) showClass();
  if (isNewClass || isNewStop) showThreshold();
  if (isNewStop) sortTable(byId("table"));
  for (const card of all(".gallery")) {
    const open = view.get(card.dataset.name) ?? "";
    if (isNewClass || open !== card.dataset.open) showGallery(card, chosen, open);
    card.dataset.open = open;
  }
}

function go(changes) {
  address.write(changes);
  show();
}

byId("slider").max = stops.length - 1;
byId("slider").addEventListener("input", ({ target }) => {
  state.stop = target.valueAsNumber; // the address follows once the slider is let go
  showThreshold();
});
byId("slider").addEventListener("change", () => {
  go({ score: threshold() });
  sortTable(byId("table"));
});
byId("threshold").addEventListener("change", typeThreshold);
byId("best").addEventListener("click", () => go({ score: state.stop === BEST_STOP ? null : "best" }));
byId("reset").addEventListener("click", () => go({ score: null }));
byId("clear").addEventListener("click", () => go({ class: null }));
byId("enlarged").addEventListener("click", ({ target }) => target === byId("enlarged") && target.close());
document.addEventListener("click", ({ target }) => {
  const key = target.closest("tr[data-class]")?.dataset.class;
  if (key) go({ class: key === state.chosen || key === ALL ? null : key });
});
for (const link of all("nav a")) {
  link.addEventListener("click", (event) => {
    event.preventDefault(); // following it would take the view out of the address
    byId(link.hash.slice(1)).scrollIntoView();
  });
}
for (const table of all("table[data-export]")) {
  table
    .closest(".card")
    .querySelector(".foot")
    .append(
      exportButtons(
        () => `${table.dataset.export}.csv`,
        () => rowsOf(table),
      ),
    );
}
addEventListener("popstate", show);
addEventListener("beforeprint", () => all("details").forEach((details) => (details.open = true)));
all("table.sortable").forEach(makeSortable);
for (const card of all(".gallery")) makeGallery(card, (name) => go({ [card.dataset.name]: name }));
if (byId("reliability")) showReliability();
show();
