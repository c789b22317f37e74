// The column of filters. The controls are made once, so that they keep the focus; the counted lists are redrawn.

const SLIDER_STEPS = 200;

const labelled = (text, control) => el("label", {}, el("span", {}, text), control);

function choice(key, pairs) {
  return el("select", { "data-key": key, change: ({ target }) => filterBy({ [key]: target.value }) }, options(pairs));
}

// While typing or dragging, the view follows at once, and only the first step is added to the history.
function following(key) {
  let isUnderWay = false;
  let timer = null;
  return {
    input({ target }) {
      clearTimeout(timer);
      timer = setTimeout(() => {
        filterBy({ [key]: target.value }, isUnderWay);
        isUnderWay = true;
      }, 60);
    },
    blur: () => (isUnderWay = false),
  };
}

function makeFilters() {
  const models = data.models.map(({ name, metric, value }, at) => [at, `${name} (${metric} ${value})`]);
  const classes = data.shownClasses.map((at) => [at, data.classes[at]]);
  const typed = el("input", {
    id: "score",
    type: "number",
    step: "any",
    placeholder: "by class",
    ...following("score"),
  });
  const slider = el("input", { id: "slider", type: "range", "aria-label": "Score threshold", ...following("score") });
  const reset = el("button", { id: "reset", class: "link", click: () => filterBy({ score: null }) }, "reset");
  const search = { type: "search", "data-key": "name", placeholder: "File name", "aria-label": "File name" };
  fill(
    "choices",
    el("input", { ...search, ...following("name") }),
    models.length > 1 ? labelled("Model", choice("model", models)) : [],
    models.length > 1 ? labelled("Against", choice("baseline", [["none", "nothing"], ...models])) : [],
    labelled("Class", choice("class", [["", "all"], ...classes])),
    data.fields.map(([name, values]) =>
      labelled(name, choice(FIELD + name, [["", "all"], ...values.map((value) => [value, value])])),
    ),
    data.models[0]?.hasScores ? el("div", { id: "threshold" }, labelled("Score from", typed), reset, slider) : [],
  );
}

function showFilters(view) {
  const values = new Map(
    Object.entries({ model: view.model, baseline: view.baseline ?? "none", class: view.cls, name: view.name }),
  );
  for (const [name, value] of Object.entries(view.fields)) values.set(FIELD + name, value);
  for (const control of all("#choices [data-key]")) {
    const isBeingTyped = control.type === "search" && control === document.activeElement && document.hasFocus();
    if (!isBeingTyped || !view.name) control.value = values.get(control.dataset.key) ?? "";
  }
  if (byId("threshold")) showThreshold(view);
  fill("sort", options(sortsFor(view.model, view.baseline)));
  byId("sort").value = view.sort;
  byId("clear").hidden = ![...address.read().keys()].some((key) => FILTERS.includes(key) || key.startsWith(FIELD));
}

function showThreshold(view) {
  const {
    threshold,
    scoreRange: [min, max],
  } = data.models[view.model];
  const score = view.score ?? threshold;
  Object.assign(byId("slider"), { min, max, step: (max - min) / SLIDER_STEPS, value: score ?? min });
  if (byId("score") !== document.activeElement) byId("score").value = score ?? "";
  byId("reset").hidden = view.score === null;
}

function clearFilters() {
  const keys = [...FILTERS, ...data.fields.map(([name]) => FIELD + name)];
  filterBy(Object.fromEntries(keys.map((key) => [key, null])));
}

// Each row is [value, text, classes]. One without cases is left out, unless it is the first or is chosen.
function facet(title, key, rows, counts, chosen) {
  const buttons = rows
    .filter(([value], at) => !at || value === chosen || counts[value])
    .map(([value, text, kind = "part"]) => {
      const click = () => filterBy({ [key]: value === chosen ? null : value });
      const attributes = { class: kind, "data-filter": `${key}=${value}`, "aria-pressed": value === chosen, click };
      return el("button", attributes, el("span", {}, text), el("b", {}, count(counts[value] ?? 0)));
    });
  return el("section", {}, el("h3", {}, title), buttons);
}

async function checkPictures({ target }) {
  Object.assign(target, { disabled: true, textContent: "Checking every picture…" });
  await ask("/check-pictures", { method: "POST" });
  await refresh();
  toast("Every picture is checked. What was found is among the filters.");
}

function showFacets(view, { filters: { error, finding, change }, hasUncheckedPictures }) {
  const types = (side) => Object.entries(data.errorTypes).map(([type, meaning]) => [`${side}:${type}`, meaning]);
  const errors = [
    ["false", "False positives", "of-false"],
    ...types("false"),
    ["missed", "Misses", "of-missed"],
    ...types("missed"),
  ];
  const kinds = Object.entries(data.suspicionKinds)
    .filter(([kind]) => kind !== "missing_picture")
    .map(([kind, { title }]) => [kind, title.toLowerCase()]);
  const findings = [
    ["any", "Suspects", "of-suspect"],
    ...kinds,
    ["open", "Still to review", "whole"],
    ["decided", "Decisions", "whole"],
  ];
  const pictures = [
    ["pictured", "At hand", "whole"],
    ["missing_picture", "Missing", "whole"],
  ];
  const changes = [
    ["gained", "Newly found", "of-gained"],
    ["lost", "Newly missed", "of-missed"],
  ];
  const focused = document.activeElement.dataset.filter;
  fill(
    "facets",
    view.baseline === null ? [] : facet("What changed", "change", changes, change, view.change),
    view.model === null ? [] : facet("Mistakes", "error", errors, error, view.error),
    facet("Labels", "finding", findings, finding, view.finding),
    finding.missing_picture ? facet("Pictures", "finding", pictures, finding, view.finding) : [],
    hasUncheckedPictures
      ? el("button", { id: "check", class: "link", click: checkPictures }, "Check every picture too")
      : [],
  );
  if (focused)
    all("#facets button")
      .find((button) => button.dataset.filter === focused)
      ?.focus();
}
