// Ties the parts together: the address says what to show, and keys and buttons change the address.

let listedView = null; // as JSON

function show() {
  const [view, image] = [currentView(), openImage()];
  const isNewView = JSON.stringify(view) !== listedView;
  listedView = JSON.stringify(view);
  showFilters(view);
  showHeadline(view);
  if (image === null) {
    nextScene();
    byId("viewer").close();
  }
  return Promise.all([isNewView && showGrid(view, true), image !== null && showViewer(image, view)]);
}

// After a decision, here or elsewhere.
function refresh() {
  const [view, image] = [currentView(), openImage()];
  return Promise.all([
    showGrid(view, false),
    image !== null && showViewer(image, view),
    byId("fixes").open && showFixes(),
  ]);
}

function showHeadline(view) {
  const figure = ({ name, metric, value }) => el("span", {}, `${name} `, el("b", {}, `${metric} ${value}`));
  const [model, baseline] = [view.model, view.baseline].map((at) => data.models[at]);
  fill("headline", baseline ? [figure(baseline), " → "] : [], model ? figure(model) : "labels only");
  const ofModel = [
    ["hit", "hit"],
    ...(baseline ? [["gained", "newly found"]] : []),
    ["detection false", "false positive"],
    ["missed", "miss"],
  ];
  fill(
    "legend",
    legend(
      ...(model
        ? ofModel
        : [
            ["hit", "label"],
            ["suspect", "suspect"],
          ]),
    ),
  );
}

const KEYS_OF_VIEWER = {
  ArrowLeft: () => step("previous"),
  ArrowRight: () => step("next"),
  ArrowUp: () => selectNext(-1),
  ArrowDown: () => selectNext(1),
  "+": () => zoomBy(1.5),
  "=": () => zoomBy(1.5),
  "-": () => zoomBy(1 / 1.5),
  0: zoomToFit,
  Z: zoomToSelected,
  H: () => byId("stage").classList.toggle("bare"),
  ...Object.fromEntries([..."ACDX"].map((key) => [key, () => press(key)])),
};
const KEYS_OF_GRID = Object.fromEntries(
  ["Left", "Right", "Up", "Down"].map((way) => [`Arrow${way}`, () => moveInGrid(`Arrow${way}`)]),
);
const KEYS_OF_BOTH = { U: undoLast, "?": () => byId("keys").showModal() };

function onKey(event) {
  const isTyping = event.target.matches("select, input:not([type=checkbox])");
  if (isTyping && event.key === "Escape" && byId("viewer").open) {
    event.preventDefault();
    return byId("viewer").focus();
  }
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey || document.querySelector(".sheet[open]")) return;
  const key = event.key.length === 1 ? event.key.toUpperCase() : event.key;
  const action = KEYS_OF_BOTH[key] ?? (byId("viewer").open ? KEYS_OF_VIEWER : KEYS_OF_GRID)[key];
  if (!action) return;
  event.preventDefault();
  if (!event.repeat || !/^[A-Z]$/.test(key)) action(); // a key that is held down decides once
}

makeFilters();
makeViewer();
fill("show-warnings", counted(data.warnings.length, "warning"));
fill(
  "warnings",
  el("h2", {}, "Warnings"),
  data.warnings.map((warning) => el("p", {}, warning)),
);
byId("show-warnings").hidden = !data.warnings.length;
byId("show-warnings").addEventListener("click", () => byId("warnings").showModal());
byId("show-keys").addEventListener("click", KEYS_OF_BOTH["?"]);
byId("show-fixes").addEventListener("click", showFixes);
byId("clear").addEventListener("click", clearFilters);
byId("sort").addEventListener("change", ({ target }) => filterBy({ sort: target.value }));
for (const sheet of all(".sheet")) {
  sheet.addEventListener("click", ({ target, offsetX, offsetY }) => {
    const isOutside = offsetX < 0 || offsetY < 0 || offsetX > sheet.offsetWidth || offsetY > sheet.offsetHeight;
    if (target === sheet && isOutside) sheet.close();
  });
}
addEventListener("keydown", onKey);
addEventListener("popstate", show);
otherTabs.addEventListener("message", refresh);
// Another process may have decided something while this tab was out of sight.
document.addEventListener("visibilitychange", () => document.hidden || refresh());
addEventListener("unhandledrejection", (event) => {
  if (event.reason.name === "AbortError") return event.preventDefault();
  toast(event.reason.message, { isError: true });
});
show();
