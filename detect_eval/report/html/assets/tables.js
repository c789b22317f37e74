// Charts, sortable tables, and taking a table away.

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
    ...dots.map(([u, v, r, tip]) =>
      el("circle", { class: `dot ${kind}`, cx: x(u), cy: y(v), r }, el("title", {}, tip)),
    ),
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
  table
    .closest(".card")
    .querySelector("input[type=search]")
    ?.addEventListener("input", ({ target }) => {
      const wanted = target.value.trim().toLowerCase();
      for (const row of table.givenRows) row.hidden = !row.cells[0].textContent.toLowerCase().includes(wanted);
    });
}

// Buttons to copy rows for a spreadsheet, or save them. `rows` is called for the header and the rows as they are then.
function exportButtons(fileName, rows) {
  // A spreadsheet would run a name that begins like a formula.
  const isFormula = (text) => /^\s*[=+\-@]/.test(text) && Number.isNaN(Number(text));
  const cell = (value) => {
    const text = (isFormula(`${value}`) ? "'" : "") + value;
    return /[",]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
  };
  const lines = (separator) =>
    rows()
      .map((row) => `${row.map(cell).join(separator)}\n`)
      .join("");
  const save = () => {
    const href = URL.createObjectURL(new Blob([lines(",")], { type: "text/csv" }));
    el("a", { href, download: fileName() }).click();
    URL.revokeObjectURL(href);
  };
  return el(
    "p",
    { class: "export" },
    el("button", { class: "pill", click: ({ target }) => copy(lines("\t"), target) }, "Copy"),
    el("button", { class: "pill", click: save }, "Save as CSV"),
  );
}

// The rows that are showing, as plain numbers and text. A drawn interval gives the words of its tooltip.
function rowsOf(table) {
  const value = (cell) => {
    const text = cell.textContent.trim() || cell.title;
    return cell.tagName === "TH" ? text : text === "-" ? "" : text.replace(/(?<=\d),(?=\d{3})/g, "");
  };
  return [...table.rows].filter((row) => !row.hidden).map((row) => [...row.cells].map(value));
}
