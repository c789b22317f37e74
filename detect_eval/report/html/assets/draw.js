// Elements, charts and sortable tables. Text always enters the page as a text node, never as markup.

const SVG_TAGS = new Set(["svg", "g", "path", "circle", "line", "text", "image", "title"]);

function el(tag, attributes = {}, ...children) {
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat());
  return node;
}

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);
const fill = (id, ...children) => byId(id)?.replaceChildren(...children.flat());
const note = (text) => el("p", { class: "note" }, text);

// Values arrive rounded, so that these show the very digits of the command line.
const rate = (value) => (value === null ? "-" : value.toFixed(3));
const count = (value) => value.toLocaleString("en");

// Both axes run from 0 to 1. A series is {kind, label} with a line of [x, y], or dots of [x, y, radius, tooltip].
function chart(xLabel, yLabel, series) {
  const x = (value) => 42 + 286 * value;
  const y = (value) => 232 - 224 * value;
  const axes = [0, 0.25, 0.5, 0.75, 1].flatMap((tick) => [
    el("path", { class: "rule", d: `M${x(tick)} ${y(0)}V${y(1)}M${x(0)} ${y(tick)}H${x(1)}` }),
    el("text", { x: x(tick), y: y(0) + 15, "text-anchor": "middle" }, tick),
    el("text", { x: x(0) - 5, y: y(tick) + 4, "text-anchor": "end" }, tick),
  ]);
  const marks = series.flatMap(({ kind, line = [], dots = [] }) => [
    el("path", { class: `line ${kind}`, d: line.map(([u, v], at) => `${at ? "L" : "M"}${x(u)} ${y(v)}`).join("") }),
    ...dots.map(([u, v, r, tip]) => el("circle", { class: `dot ${kind}`, cx: x(u), cy: y(v), r }, el("title", {}, tip))),
  ]);
  const titles = [
    el("text", { x: x(0.5), y: 263, "text-anchor": "middle" }, xLabel),
    el("text", { transform: `translate(9 ${y(0.5)}) rotate(-90)`, "text-anchor": "middle" }, yLabel),
  ];
  const frame = { class: "chart", viewBox: "0 0 340 270", role: "img", "aria-label": `${yLabel} against ${xLabel}` };
  const key = series.map(({ kind, label }) => el("span", {}, el("i", { class: kind }), label));
  return [el("svg", frame, axes, marks, titles), el("p", { class: "key" }, key)];
}

// Each row is [label, length, what to write beside the bar].
function bars(rows) {
  const longest = Math.max(...rows.map((row) => row[1]), 1e-9);
  const bar = (length) => el("i", { style: `width:${(100 * Math.max(length, 0)) / longest}%` });
  const cells = rows.flatMap((row) => [row[0], bar(row[1]), row[2]].map((content) => el("div", {}, content)));
  return el("div", { class: "bars" }, cells);
}

// As on the command line: names rise, numbers fall, and what is undefined comes last either way.
function sortTable(table) {
  const heading = table.querySelector("th[aria-sort]");
  if (!heading) return;
  const sign = heading.getAttribute("aria-sort") === "ascending" ? 1 : -1;
  const keyed = table.givenRows.map((row) => {
    const cell = row.cells[heading.cellIndex];
    const text = cell.dataset.value ?? cell.textContent;
    return [heading.cellIndex ? parseFloat(text.replaceAll(",", "")) : text.toLowerCase(), row];
  });
  keyed.sort(([a], [b]) => Number.isNaN(a) - Number.isNaN(b) || sign * ((a > b) - (a < b)));
  table.tBodies[0].replaceChildren();
  for (const [, row] of keyed) table.tBodies[0].append(row);
}

function makeSortable(table) {
  table.givenRows = [...table.tBodies[0].rows];
  for (const button of all("thead button", table)) {
    button.addEventListener("click", () => {
      const heading = button.parentElement;
      const before = heading.getAttribute("aria-sort");
      const rising = before ? before === "descending" : heading.cellIndex === 0;
      table.querySelector("th[aria-sort]")?.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", rising ? "ascending" : "descending");
      sortTable(table);
    });
  }
  table.closest(".card").querySelector("input[type=search]")?.addEventListener("input", ({ target }) => {
    const wanted = target.value.trim().toLowerCase();
    for (const row of table.givenRows) row.hidden = !row.cells[0].textContent.toLowerCase().includes(wanted);
  });
}
