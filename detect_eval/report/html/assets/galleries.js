// The lists of examples and of images. Every tab's list is in the page, so that printing shows them all.

const MARKS_OF_EXAMPLES = [
  ["truth", "ground truth"],
  ["detection", "detection"],
];
const MARKS_OF_IMAGES = [
  ["hit", "hit"],
  ["detection false", "false positive"],
  ["missed", "miss"],
];

// A gallery's rows for one class, each as an object with a key for each column.
function listOf(gallery, key) {
  return gallery.rows[key].map((row) => Object.fromEntries(gallery.columns.map((column, at) => [column, row[at]])));
}

function captionOf(gallery, row) {
  if (gallery.of === "images") {
    const mistakes = `${counted(row.false_positives, "false positive")}, ${counted(row.misses, "miss")}`;
    return [el("b", {}, `#${row.rank} · ${mistakes}`), el("small", {}, row.image)];
  }
  const detected = row.score ? `${row.detected} (${row.score})` : row.detected;
  const [what, other] =
    gallery.of === "objects" ? [row.labelled, `detected: ${detected}`] : [detected, `label: ${row.labelled}`];
  return [
    el("b", {}, `${row.rank}. ${what}`),
    el("span", {}, row.why),
    el("small", {}, row.overlap ? `${other}, ${data.measure} ${row.overlap}` : ""),
    el("small", { title: row.image }, row.image),
  ];
}

// On a whole image, the classes that are not chosen fade.
function pictureOf(gallery, row, key) {
  const { jpeg, size, marks } = data.crops[row.crop];
  const fades = (cls) => gallery.of === "images" && key !== ALL && key !== `${cls}`;
  const drawn = marks.map(([kind, lines, dots, cls]) => mark(fades(cls) ? `${kind} faint` : kind, lines, dots));
  return markedPicture(`data:image/jpeg;base64,${jpeg}`, size, drawn, `Number ${row.rank}, in ${row.image}`);
}

// Shows one of the rows large. The arrow keys go on to the others.
function enlarge(gallery, rows, at, key) {
  const dialog = byId("enlarged");
  const step = (by) => enlarge(gallery, rows, (at + by + rows.length) % rows.length, key);
  const button = (text, label, click) => el("button", { class: "pill", "aria-label": label, click }, text);
  const buttons = [
    button("←", "Previous", () => step(-1)),
    button("→", "Next", () => step(1)),
    button("✕", "Close", () => dialog.close()),
  ];
  const focused = all("button", dialog).indexOf(document.activeElement);
  fill(
    "enlarged",
    el("figure", {}, pictureOf(gallery, rows[at], key), el("figcaption", {}, captionOf(gallery, rows[at]))),
    el("p", {}, buttons),
  );
  dialog.onkeydown = ({ key: pressed }) =>
    pressed.match(/^Arrow(Left|Right)$/) && step(pressed === "ArrowLeft" ? -1 : 1);
  if (!dialog.open) dialog.showModal();
  buttons.at(focused).focus();
}

function listTable(gallery, rows) {
  const columns = gallery.columns.filter((column) => column !== "crop" && rows.some((row) => row[column] !== ""));
  const cells = (tag, texts) =>
    el(
      "tr",
      {},
      texts.map((text) => el(tag, { class: "words" }, text)),
    );
  const head = cells(
    "th",
    columns.map((column) => (column === "overlap" ? data.measure : column.replace("_", " "))),
  );
  const body = rows.map((row) =>
    cells(
      "td",
      columns.map((column) => row[column]),
    ),
  );
  return el("div", { class: "scroll" }, el("table", {}, el("thead", {}, head), el("tbody", {}, body)));
}

function listPanel(name, key, rule, isOpen) {
  const gallery = data.galleries[name];
  const [rows, total] = [listOf(gallery, key), gallery.totals[key]];
  const [seen, unseen] = [rows.filter(({ crop }) => crop !== null), rows.filter(({ crop }) => crop === null)];
  const figures = seen.map((row, at) => {
    const button = el(
      "button",
      { title: "Enlarge", click: () => enlarge(gallery, seen, at, key) },
      pictureOf(gallery, row, key),
    );
    return el("figure", {}, button, el("figcaption", {}, captionOf(gallery, row)));
  });
  const share =
    rows.length < total ? `Showing ${count(rows.length)} of ${count(total)}.` : `Showing all ${count(total)}.`;
  const table = () => [gallery.columns, ...gallery.rows[key]].map((row) => row.slice(0, -1));
  const fileName = () => `${gallery.title.toLowerCase().replaceAll(" ", "-")}.csv`;
  const foot = [note(`${share} ${gallery.about} ${rule} ${data.pictureNote}`), exportButtons(fileName, table)];
  return el(
    "div",
    { class: isOpen ? "panel open" : "panel", "data-panel": name },
    el("h3", { class: "printed" }, `${gallery.title} (${count(total)})`),
    el("div", { class: `crops ${gallery.of}` }, figures),
    seen.length && unseen.length ? el("h3", {}, "Without a picture") : [],
    unseen.length ? listTable(gallery, unseen) : [],
    rows.length ? el("div", { class: "foot" }, foot) : note("There are none."),
  );
}

// `open` names the gallery to show, if it is one of the card's.
function showGallery(card, key, open) {
  const names = card.dataset.galleries.split(" ");
  const shown = names.includes(open) ? open : names[0];
  for (const tab of all("button[data-gallery]", card)) {
    const { title, totals } = data.galleries[tab.dataset.gallery];
    tab.textContent = `${title} (${count(totals[key])})`;
    tab.setAttribute("aria-pressed", tab.dataset.gallery === shown);
  }
  card
    .querySelector(".panels")
    .replaceChildren(...names.map((name) => listPanel(name, key, card.dataset.rule, name === shown)));
}

function makeGallery(card, onTab) {
  const names = card.dataset.galleries.split(" ");
  const { title, of } = data.galleries[names[0]];
  const tabs = names.map((name) => el("button", { class: "pill", "data-gallery": name, click: () => onTab(name) }));
  const outlines = el("label", {}, el("input", { type: "checkbox", class: "outlines", checked: "" }), " outlines");
  const key = el("p", { class: "key" }, legend(...(of === "images" ? MARKS_OF_IMAGES : MARKS_OF_EXAMPLES)), outlines);
  card.querySelector(".row").append(...(names.length > 1 ? tabs : [el("h3", {}, title)]), data.crops.length ? key : "");
}
