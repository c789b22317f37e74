// The view in the address, and asking the server about it. Every count on the page comes from there.

const data = JSON.parse(byId("data").textContent);
data.classes[-1] = "(unknown class)"; // with classes pooled, such a detection counts
const TOKEN = new URLSearchParams(location.search).get("token");
const FIELD = "field."; // before the name of an image field, as a key in the address
const FILTERS = ["class", "name", "error", "finding", "change"];

// What the address says, with the defaults filled in. It has the fields of `View` in listing.py.
function currentView() {
  const given = address.read();
  const index = (key, limit) =>
    /^\d+$/.test(given.get(key)) && Number(given.get(key)) < limit ? Number(given.get(key)) : null;
  const models = data.models.length;
  const model = index("model", models) ?? (models ? models - 1 : null);
  const wanted = given.get("baseline") === "none" ? null : (index("baseline", models) ?? (model === 0 ? 1 : 0));
  const baseline = models > 1 && wanted !== model ? wanted : null;
  const fields = data.fields.filter(([name, values]) => values.includes(given.get(FIELD + name)));
  const sorts = sortsFor(model, baseline).map(([value]) => value);
  return {
    model,
    baseline,
    score: Number.isFinite(parseFloat(given.get("score"))) ? parseFloat(given.get("score")) : null,
    cls: index("class", data.classes.length),
    name: given.get("name") ?? "",
    fields: Object.fromEntries(fields.map(([name]) => [name, given.get(FIELD + name)])),
    error: model === null ? null : given.get("error"),
    finding: given.get("finding"),
    change: baseline === null ? null : given.get("change"),
    sort: sorts.includes(given.get("sort")) ? given.get("sort") : sorts[0],
    page: Math.max((index("page", 1e9) ?? 1) - 1, 0),
  };
}

// The first is the default.
function sortsFor(model, baseline) {
  const ofChanges = [
    ["changes", "most changed"],
    ["lost", "most lost"],
    ["gained", "most gained"],
  ];
  const ofMistakes = [
    ["mistakes", "most mistakes"],
    ["false", "most false positives"],
    ["missed", "most misses"],
  ];
  const ofLabels = [
    ["suspicions", "most suspects"],
    ["objects", "most objects"],
    ["name", "name"],
  ];
  return [...(baseline === null ? [] : ofChanges), ...(model === null ? [] : ofMistakes), ...ofLabels];
}

function openImage() {
  const image = address.read().get("image");
  return /^\d+$/.test(image) && Number(image) < data.imageCount ? Number(image) : null;
}

function go(changes, replace = false) {
  address.write(changes, replace);
  return show();
}

const filterBy = (changes, replace = false) => go({ ...changes, page: null }, replace);

const urlOf = (path, query = {}) => `${path}?${new URLSearchParams({ ...query, token: TOKEN })}`;
const pictureUrl = (image, size) => urlOf(`/images/${image}/picture`, { size });

async function ask(path, { view, ...options } = {}) {
  let response;
  try {
    response = await fetch(urlOf(path, view ? { view: JSON.stringify(view) } : {}), options);
  } catch (error) {
    if (error.name === "AbortError") throw error;
    throw new Error("detect-eval browse has stopped. Start it again, and open the address that it prints.");
  }
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

// Each call of the function that this gives aborts the requests of the call before, so a late answer is never drawn.
function latestOnly() {
  let controller = null;
  return () => {
    controller?.abort();
    controller = new AbortController();
    return controller.signal;
  };
}

// A message at the foot of the window. While a dialog is open, only what is inside it can be clicked.
function toast(text, { isError = false, action = [] } = {}) {
  const message = byId("toast");
  message.hidePopover();
  (all("dialog[open]").at(-1) ?? document.body).append(message);
  message.className = isError ? "error" : "";
  fill("toast", text, action);
  message.showPopover();
  clearTimeout(message.timer);
  message.timer = setTimeout(() => message.hidePopover(), isError ? 15000 : 4000);
}

const capitalised = (text) => text[0].toUpperCase() + text.slice(1);
const options = (pairs) => pairs.map(([value, text]) => el("option", { value }, text));
