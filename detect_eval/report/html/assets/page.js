
// Shows the part of the data that belongs to the chosen class and score threshold.

const data = JSON.parse(byId("data").textContent);
const ALL = "all";
const MOST_CONFUSIONS = 7;
const MATRIX_CLASSES = 20;
const MATRIX_PART = 16;
const LARGEST_MATRIX = 100;
const classKeys = Object.keys(data.names);
const state = { chosen: ALL, wholeMatrix: false };

// Score threshold

// TP, FP, FN, P, R and F1 at the slider's stop. A class has a row only for the stops where they change.
const atCut = (key) => data.slider.rows[key].findLast(([stop]) => stop <= byId("slider").valueAsNumber).slice(1);

// Fills as many cells as there are with P, R, F1, TP, FP and FN.
function writeCounts(cells, key) {
  const values = atCut(key);
  const texts = [...values.slice(3).map(rate), ...values.slice(0, 3).map(count)];
  cells.forEach((cell, at) => {
    if (cell.textContent !== texts[at]) cell.textContent = texts[at];
  });
}

function showCut() {
  const stop = byId("slider").valueAsNumber;
  const threshold = data.slider.stops[stop] ?? "of each class";
  fill("threshold", threshold);
  byId("slider").setAttribute("aria-valuetext", threshold);
  byId("reset").hidden = stop === data.slider.own;
  writeCounts(all(".counts dd"), state.chosen);
  showCurve();
}

function moveCut() {
  for (const row of all("#table tr[data-class]")) writeCounts([...row.cells].slice(-3), row.dataset.class);
  showCut();
}

function showCurve() {
  const key = state.chosen;
  if (!data.curves[0].lines[key]) return fill("curve", note("There are no objects, so there is no recall and no AP."));
  const series = data.curves.map(({ label, lines }, at) => ({ kind: at ? "second" : "main", label, line: lines[key] }));
  if (!data.hasScores) {
    const dotted = series.map((one) => ({ ...one, dots: one.line.map(([x, y]) => [x, y, 3, `${x}: ${rate(y)}`]) }));
    return fill("curve", chart(data.curves[0].x, "F1", dotted));
  }
  const [precision, recall] = atCut(key).slice(3);
  const dots = precision === null ? [] : [[recall, precision, 5, `P ${rate(precision)}, R ${rate(recall)}`]];
  const pooled = key === ALL && classKeys.length > 1;
  const track = pooled ? data.slider.rows[ALL].filter((row) => row[4] !== null).map((row) => [row[5], row[4]]) : [];
  fill(
    "curve",
    chart("Recall", "Precision", [...series, { kind: "point", label: "at the threshold", line: track, dots }]),
    pooled ? note("The thick curves are means over the classes. The thin one pools all objects, as the slider does.") : [],
  );
}

// Errors and confusions

function showErrors() {
  const rows = data.errors[state.chosen].map(([cost, number], at) => {
    const [name, meaning] = data.errorTypes[at];
    return [[name, el("small", {}, meaning)], cost ?? 0, [el("b", {}, rate(cost)), el("small", {}, `${count(number)}×`)]];
  });
  fill("costs", bars(rows));
}

function showWorstImages() {
  const rows = data.worstImages[state.chosen].map(([name, ...numbers]) =>
    el("tr", {}, el("th", {}, el("span", { title: name }, name)), numbers.map((number) => el("td", {}, count(number)))),
  );
  const head = el("thead", {}, el("tr", {}, ["image", "FP", "FN"].map((text) => el("th", {}, text))));
  fill("worst", rows.length ? el("table", {}, head, el("tbody", {}, rows)) : el("p", { class: "soft" }, "There are no mistakes."));
}

const involves = ([truth, detected]) => [ALL, truth, detected].includes(state.chosen);
const acrossClasses = data.confusion.filter(([truth, detected]) => truth !== null && detected !== null && truth !== detected);

function showConfusions() {
  const rows = acrossClasses
    .filter(involves)
    .slice(0, MOST_CONFUSIONS)
    .map(([truth, detected, number]) => [`${data.names[truth]} → ${data.names[detected]}`, number, count(number)]);
  const none = classKeys.length > 1 ? "No object is taken for another class." : "One class has no other to be taken for.";
  fill("confusions", rows.length ? bars(rows) : el("p", { class: "soft" }, none));
}

// All classes if they fit, and otherwise those of the largest confusions.
function matrixClasses() {
  if (state.wholeMatrix || classKeys.length <= MATRIX_CLASSES) return classKeys;
  const ranked = state.chosen === ALL ? [...acrossClasses, ...data.confusion] : acrossClasses.filter(involves);
  const keys = new Set([state.chosen, ...ranked.flatMap((cell) => cell.slice(0, 2))]);
  return [...keys].filter((key) => key in data.names).slice(0, MATRIX_PART).sort((a, b) => a - b);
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
    return el("td", { class: truth === detected ? "right" : "", style: `--share:${shade(number)}%`, title }, count(number));
  };
  const head = el("tr", {}, el("th"), keys.map((key) => heading(key, "(missed)")));
  const rows = keys.map((truth) => el("tr", {}, heading(truth, "(nothing)"), keys.map((detected) => cell(truth, detected))));
  fill("matrix", el("table", { class: keys.length <= 10 ? "few" : "" }, el("thead", {}, head), el("tbody", {}, rows)));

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

// Examples

function cropFigure({ rank, what, why, other, image, box, crop }) {
  const [width, height] = crop.size;
  const marks = crop.marks.map(([kind, lines, dots]) =>
    el("g", { class: kind }, el("path", { d: lines }), el("path", { class: "dots", d: dots })),
  );
  const frame = { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": `${what}: ${why}` };
  const picture = el("image", { href: `data:image/jpeg;base64,${crop.jpeg}`, width, height });
  const caption = [el("b", {}, `${rank}. ${what}`), el("span", {}, why), el("small", {}, other)];
  const place = el("small", { title: `${image}: ${box}` }, image);
  return el("figure", {}, el("svg", frame, picture, marks), el("figcaption", {}, caption, place));
}

function exampleTable(examples) {
  const row = (tag, texts) => el("tr", {}, texts.map((text) => el(tag, { class: "words" }, text)));
  const head = row("th", ["rank", data.hasScores ? "class (score)" : "class", "why", "", "image", "x, y, width, height"]);
  const rows = examples.map(({ rank, what, why, other, image, box }) => row("td", [rank, what, why, other, image, box]));
  return el("div", { class: "scroll" }, el("table", {}, el("thead", {}, head), el("tbody", {}, rows)));
}

function showGallery(card) {
  for (const tab of all("button[data-gallery]", card)) {
    const { title, totals } = data.galleries[tab.dataset.gallery];
    tab.textContent = `${title} (${count(totals[state.chosen])})`;
    tab.setAttribute("aria-pressed", tab.dataset.gallery === card.dataset.open);
  }
  const { about, rows } = data.galleries[card.dataset.open];
  const examples = rows[state.chosen].map(([rank, what, why, other, image, box, crop]) => (
    { rank, what, why, other, image, box, crop: data.crops[crop] }
  ));
  const unseen = examples.filter(({ crop }) => !crop);
  card.querySelector(".examples").replaceChildren(
    el("div", { class: "crops" }, examples.filter(({ crop }) => crop).map(cropFigure)),
    unseen.length && unseen.length < examples.length ? el("h3", {}, "Without a picture") : "",
    unseen.length ? exampleTable(unseen) : "",
    note(examples.length ? `${about} ${card.dataset.rule} ${data.pictureNote}` : "There are none."),
  );
}

function makeGallery(card) {
  const names = card.dataset.galleries.split(" ");
  card.dataset.open = names[0];
  const tabs = names.map((name) => el("button", { class: "pill", "data-gallery": name }));
  for (const tab of tabs) {
    tab.addEventListener("click", () => {
      card.dataset.open = tab.dataset.gallery;
      showGallery(card);
    });
  }
  const key = el(
    "p",
    { class: "key" },
    el("span", {}, el("i", { class: "truth" }), "ground truth"),
    el("span", {}, el("i", { class: "detection" }), "detection"),
    el("label", {}, el("input", { type: "checkbox", class: "outlines", checked: "" }), " outlines"),
  );
  card.querySelector(".row").append(...tabs, data.crops.length ? key : "");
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
  const ideal = { kind: "second", label: "calibrated", line: [[0, 0], [1, 1]] };
  fill("reliability", chart("Score", "Precision", [ideal, { kind: "main", label: "this model", line: dots, dots }]));
}

function choose(key) {
  state.chosen = key;
  for (const row of all("tr[data-class]")) row.classList.toggle("chosen", row.dataset.class === key);
  for (const subject of all(".subject")) subject.textContent = `· ${data.names[key] ?? "all classes"}`;
  byId("clear").hidden = key === ALL;
  fill("clear", `✕ ${data.names[key] ?? ""}`);
  showCut();
  showErrors();
  showWorstImages();
  showConfusions();
  showMatrix();
  all(".gallery").forEach(showGallery);
}

Object.assign(byId("slider"), { max: data.slider.stops.length - 1, value: data.slider.own });
byId("slider").addEventListener("input", moveCut);
byId("slider").addEventListener("change", () => sortTable(byId("table")));
byId("reset").addEventListener("click", () => {
  byId("slider").value = data.slider.own;
  moveCut();
  sortTable(byId("table"));
});
byId("clear").addEventListener("click", () => choose(ALL));
document.addEventListener("click", ({ target }) => {
  const key = target.closest("tr[data-class]")?.dataset.class;
  if (key) choose(key === state.chosen ? ALL : key);
});
all("table.sortable").forEach(makeSortable);
all(".gallery").forEach(makeGallery);
if (byId("reliability")) showReliability();
choose(ALL);
