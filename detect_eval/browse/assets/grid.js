// The page of images. The list comes first, and each picture and its shapes are fetched as its tile comes into sight.

const nextListing = latestOnly();
let tileWatcher = null;

// The shapes of a scene's pane, each with its side, and with whether the view's filters pick it.
function shapesOf(scene, view, pane = 0) {
  const [own, other] = [scene.panes[pane], scene.panes[1 - pane]];
  const isFoundByOther = new Map(other?.objects.map(({ row, status }) => [row, status === "hit"]));
  const changeOf = ({ row, status }) => {
    if (!other || (status === "hit") === isFoundByOther.get(row)) return null;
    return (status === "hit") === (pane === 0) ? "gained" : "lost";
  };
  const suspected = (...keys) => {
    const open = scene.suspicions.filter((suspicion) => !suspicion.settledBy && isOfFinding(suspicion, view));
    return new Set(open.flatMap((suspicion) => keys.map((key) => suspicion[key])));
  };
  const [objects, detections] = [suspected("object", "other"), pane ? new Set() : suspected("detection")];
  const decisionOn = new Map(
    scene.decisions.filter(({ action }) => action !== "dismiss").map((own) => [own.object, own]),
  );
  const shapes = [
    ...own.objects.map((shape) => ({
      ...shape,
      side: "truth",
      change: changeOf(shape),
      isSuspect: objects.has(shape.row),
      showsBox: scene.suspicions.some(({ kind, object }) => kind === "mask_outside_box" && object === shape.row),
      decision: decisionOn.get(shape.row),
    })),
    ...own.detections.map((shape) => ({ ...shape, side: "detection", isSuspect: detections.has(shape.row) })),
  ];
  // A suspicion of the whole image, or one that is settled, leaves no shape to single out.
  const picksSuspects = view.finding && !view.error && !view.change && shapes.some(({ isSuspect }) => isSuspect);
  return shapes.map((shape) => ({ ...shape, isPicked: picksSuspects ? shape.isSuspect : isPicked(shape, view) }));
}

function isPicked(shape, view) {
  if (view.cls !== null && shape.cls !== view.cls) return false;
  if (view.change && shape.change !== view.change) return Boolean(view.error) && isOfError(shape, view.error);
  return !view.error || isOfError(shape, view.error);
}

const isOfFinding = ({ kind }, { finding }) => kind === finding || !Object.hasOwn(data.suspicionKinds, finding);
const isOfError = ({ status, error }, wanted) => wanted === status || wanted === `${status}:${error}`;
const boxPath = ([x, y, width, height]) => `M${x} ${y}h${width}v${height}h${-width}z`;
const isMistake = ({ status }) => status === "false" || status === "missed";

function markOf(shape) {
  const isGone = ["delete", "accept"].includes(shape.decision?.action);
  const flags = {
    suspect: shape.isSuspect,
    faint: !shape.isPicked || isGone,
    gained: shape.change === "gained" && shape.status === "hit",
  };
  const kinds = Object.keys(flags).filter((kind) => flags[kind]);
  return mark(
    [shape.side, shape.status, ...kinds].join(" "),
    shape.lines + (shape.showsBox ? boxPath(shape.box) : ""),
    shape.dots,
  );
}

// The labels that the decisions add. One whose detection is not in sight is drawn as its box.
function addedMarks(scene) {
  return scene.decisions
    .filter(({ box }) => box)
    .map(({ box }) => {
      const detection = scene.panes[0].detections.find((shape) => `${shape.box}` === `${box}`);
      return mark("truth added", detection?.lines ?? boxPath(box), detection?.dots);
    });
}

// Mistakes are drawn last, so that nothing covers them.
const inDrawingOrder = (shapes) => shapes.toSorted((a, b) => a.isPicked - b.isPicked || isMistake(a) - isMistake(b));

async function drawTile(tile, view, signal) {
  const image = Number(tile.dataset.image);
  const scene = await ask(`/images/${image}`, { view: { ...view, page: 0 }, signal });
  // At this size a hit is clearer as one shape, so its detection is left out.
  const shapes = shapesOf(scene, view).filter(
    ({ side, status }) => side === "truth" || ["false", "under"].includes(status),
  );
  const marks = [...inDrawingOrder(shapes).map(markOf), ...addedMarks(scene)];
  const source = scene.hasPicture ? pictureUrl(image, "small") : null;
  tile.querySelector(".frame").replaceChildren(markedPicture(source, scene.size, marks, scene.name));
  tile.classList.toggle("unpictured", !source);
  tile.removeAttribute("aria-busy");
}

function badgesOf(row, view) {
  const badge = (kind, number, text) => (number ? el("span", { class: `badge ${kind}` }, text) : []);
  const added = row.false - row.falseBefore;
  const ofModel = () => [
    badge("of-hit", row.hits, counted(row.hits, "hit")),
    badge("of-false", row.false, `${count(row.false)} false`),
    badge("of-missed", row.missed, `${count(row.missed)} missed`),
  ];
  const ofChanges = () => [
    badge("of-gained", row.gained, `${count(row.gained)} gained`),
    badge("of-missed", row.lost, `${count(row.lost)} lost`),
    badge("of-false", added, `${added > 0 ? "+" : "−"}${count(Math.abs(added))} false`),
  ];
  const ofLabels = () => badge("of-hit", true, counted(row.objects, "object"));
  return (view.model === null ? ofLabels : view.baseline === null ? ofModel : ofChanges)();
}

// A tile that was there before keeps its picture until the new shapes arrive, so that nothing flickers.
function tileOf(row, view, before) {
  const [width, height] = row.size;
  const aspect = width > 0 && height > 0 ? Math.min(Math.max(width / height, 0.7), 2.4) : 4 / 3;
  const link = address.read();
  link.set("image", row.image);
  const flag = row.open
    ? el("span", { class: "flag" }, counted(row.open, "suspect"))
    : row.decided
      ? el("span", { class: "flag done" }, "✓ decided")
      : [];
  return el(
    "a",
    { class: "tile", href: `#${link}`, style: `--aspect:${aspect}`, "data-image": row.image, "aria-busy": true },
    before?.querySelector(".frame") ?? el("div", { class: "frame" }),
    flag,
    el(
      "p",
      {},
      el("span", { class: "name", title: row.name }, row.name),
      el("span", { class: "badges" }, badgesOf(row, view)),
    ),
  );
}

function showTotals(view, { totals, objects }) {
  const names = { P: "precision", R: "recall", F1: "F1", TP: "hit", FP: "false", FN: "missed" };
  const figures = Object.entries(totals.length ? names : {}).map(([key, name]) => {
    const before = totals[1] ? el("span", {}, `${totals[1][key]} → `) : [];
    return el("p", { "data-count": key }, before, el("b", {}, totals[0][key]), ` ${name}`);
  });
  const ownThresholds = view.baseline !== null && view.score === null && data.models[0].hasScores;
  const rule = `at ${data.rule}${ownThresholds ? ", each model at its own threshold" : ""}`;
  fill("totals", totals.length ? [figures, el("p", {}, rule)] : el("p", {}, el("b", {}, count(objects)), " objects"));
}

function showPages({ page, pages }) {
  const button = (text, to) => {
    const click = () => go({ page: to ? to + 1 : null });
    return el("button", { class: "pill", disabled: to < 0 || to >= pages ? "" : null, click }, text);
  };
  const place = el("span", {}, `Page ${count(page + 1)} of ${count(pages)}`);
  fill("pages", pages > 1 ? [button("‹ Previous", page - 1), place, button("Next ›", page + 1)] : []);
}

async function showGrid(view, isNewView) {
  const signal = nextListing();
  const listing = await ask("/images", { view, signal });
  const before = new Map(all(".tile").map((tile) => [Number(tile.dataset.image), tile]));
  const focused = document.activeElement.closest(".tile")?.dataset.image;
  const tiles = listing.images.map((row) => tileOf(row, view, before.get(row.image)));
  fill("grid", tiles.length ? tiles : el("p", { class: "empty" }, "No image fits these filters."));
  byId("grid").classList.toggle("few", tiles.length <= 4);
  tiles.find((tile) => tile.dataset.image === focused)?.focus({ preventScroll: true });
  if (isNewView) document.querySelector("main").scrollTo(0, 0);

  const ofAll = listing.count < data.imageCount ? el("span", { class: "soft" }, ` of ${count(data.imageCount)}`) : [];
  fill("listed", counted(listing.count, "image"), ofAll);
  fill("show-fixes", `Fixes (${count(listing.decisions)})`);
  showTotals(view, listing);
  showFacets(view, listing);
  showPages(listing);

  const draw = (entries, watcher) => {
    for (const { target } of entries.filter(({ isIntersecting }) => isIntersecting)) {
      watcher.unobserve(target);
      drawTile(target, view, signal);
    }
  };
  tileWatcher?.disconnect();
  tileWatcher = new IntersectionObserver(draw, { root: document.querySelector("main"), rootMargin: "400px" });
  for (const tile of tiles) tileWatcher.observe(tile);
}

// The arrow keys move the focus among the tiles. Up and down go to the nearest tile of the next row.
function moveInGrid(key) {
  const tiles = all(".tile");
  const at = tiles.indexOf(document.activeElement);
  if (at < 0) return tiles[0]?.focus();
  if (key === "ArrowLeft" || key === "ArrowRight") return tiles[at + (key === "ArrowLeft" ? -1 : 1)]?.focus();
  const from = tiles[at];
  const beyond = tiles.filter(({ offsetTop }) =>
    key === "ArrowUp" ? offsetTop < from.offsetTop : offsetTop > from.offsetTop,
  );
  const gap = (tile, measure) => Math.abs(tile[measure] - from[measure]);
  beyond
    .sort((a, b) => gap(a, "offsetTop") - gap(b, "offsetTop") || gap(a, "offsetLeft") - gap(b, "offsetLeft"))[0]
    ?.focus();
}
