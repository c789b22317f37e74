// The open image: its stage, and beside it a card for each suspicion and each shape. One card is selected.

const MOST_CARDS = 300;
const LAYERS = { labels: "truth", detections: "detection", hits: "hit", names: "names" };
const nextScene = latestOnly();
const viewer = {
  scene: null,
  place: null, // in the list of images
  cards: [], // as `suspicionCard` and `shapeCard` make them
  selected: null, // a card's id
  movesOn: false, // a decision was just made, so the next open suspicion is selected
};

function describe(shape) {
  const partner = shape.overlap ? ` · ${data.measure} ${shape.overlap}` : "";
  const change = { gained: "newly found", lost: "newly missed" }[shape.change];
  const words = { hit: change ? "" : "found", label: "", ignored: "does not count", under: "under the threshold" };
  return [change, data.errorTypes[shape.error] ?? words[shape.status]].filter(Boolean).join(" · ") + partner;
}

const nameOf = (shape) => [data.classes[shape.cls], shape.score].filter(Boolean).join(" ");

function suspicionCard(scene, view, suspicion, at, find) {
  const sides = {
    label: find("truth", suspicion.object),
    other: find("truth", suspicion.other),
    detection: find("detection", suspicion.detection),
  };
  const { title, why } = data.suspicionKinds[suspicion.kind];
  const labels = [sides.other, sides.label].filter(Boolean).map(nameOf).join(" and ");
  const facts = [
    labels && `labelled ${labels}`,
    sides.detection && `detected ${nameOf(sides.detection)}`,
    suspicion.detail,
  ];
  const decision = scene.decisions.find(({ key }) => key === suspicion.settledBy);
  return {
    id: `suspicion ${at}`,
    kind: decision ? "suspicion settled" : "suspicion",
    shapes: Object.values(sides).filter(Boolean),
    heading: title,
    words: facts.filter(Boolean).join(" · "),
    isOpen: !decision,
    isWanted: !decision && isOfFinding(suspicion, view),
    always: decision ? decisionLine(decision) : [],
    actions: () => (decision ? [] : [note(why), suspicionActions(scene.image, view.model, suspicion, sides)]),
  };
}

function shapeCard(scene, view, shape, find) {
  const partner = find(shape.side === "truth" ? "detection" : "truth", shape.partner);
  const [label, detection] = shape.side === "truth" ? [shape, partner] : [partner, shape];
  const disputed = ["class", "location"].includes(shape.error) ? label : null;
  const isAccepted = scene.decisions.some(({ box }) => `${box}` === `${shape.box}`);
  const ofDetection = () =>
    shape.status === "false" && !isAccepted ? acceptButton(scene.image, view.model, shape, disputed) : [];
  return {
    id: `${shape.side} ${shape.row}`,
    kind: shape.change === "gained" ? "of-gained" : `of-${shape.status}`,
    shapes: [shape, partner].filter(Boolean),
    heading: shape.status === "hit" ? nameOf(detection ?? shape) : nameOf(shape),
    words: describe(shape.status === "hit" ? { ...shape, overlap: detection?.overlap } : shape),
    always: [],
    actions: () => (shape.side === "truth" ? labelActions(scene.image, shape) : ofDetection()),
  };
}

// Lists of cards under their titles. A hit has one card, for both its label and its detection.
function cardGroups(scene, view, shapes) {
  const byRow = new Map(shapes.map((shape) => [`${shape.side} ${shape.row}`, shape]));
  const find = (side, row) => byRow.get(`${side} ${row}`);
  const cards = (side, status) =>
    shapes
      .filter((shape) => shape.side === side && shape.status === status)
      .sort((a, b) => b.isPicked - a.isPicked || Boolean(b.change) - Boolean(a.change))
      .map((shape) => shapeCard(scene, view, shape, find));
  return Object.entries({
    "Suspected label errors": scene.suspicions.map((suspicion, at) => suspicionCard(scene, view, suspicion, at, find)),
    "False positives": cards("detection", "false"),
    Misses: cards("truth", "missed"),
    Hits: cards("truth", "hit"),
    Labels: cards("truth", "label"),
    "Not counted": [...cards("truth", "ignored"), ...cards("detection", "ignored")],
  }).filter(([, group]) => group.length);
}

function cardNode(card) {
  const pick = () => (viewer.selected === card.id ? zoomToSelected() : select(card.id));
  const head = el("button", { class: "head", click: pick }, el("b", {}, card.heading), el("span", {}, card.words));
  const listeners = { pointerenter: () => hover(card.shapes[0] ?? null), pointerleave: () => hover(null) };
  card.node = el(
    "div",
    { class: `card ${card.kind}`, ...listeners },
    head,
    card.always,
    el("div", { class: "actions" }),
  );
  return card.node;
}

// A long list is cut short, but any shape can still be picked on the stage.
function showSide(scene, groups) {
  const section = (title, number, ...children) =>
    el("section", {}, el("h3", {}, title, el("b", {}, count(number))), children);
  const settling = new Set(scene.suspicions.map(({ settledBy }) => settledBy));
  const others = scene.decisions.filter(({ key }) => !settling.has(key));
  const lists = groups.map(([title, cards]) => {
    const nodes = cards.map(cardNode);
    for (const node of nodes.slice(MOST_CARDS)) node.classList.add("beyond");
    return section(
      title,
      cards.length,
      nodes,
      nodes.length > MOST_CARDS ? note(`The first ${MOST_CARDS} are listed.`) : [],
    );
  });
  const { undrawn } = scene.panes[0];
  fill(
    "side",
    el(
      "p",
      { class: "facts" },
      scene.facts.map(([name, value]) => el("span", {}, `${name} `, el("b", {}, value))),
    ),
    others.length
      ? section(
          "Decisions",
          others.length,
          others.map((decision) => decisionLine(decision)),
        )
      : [],
    lists.length ? lists : note("Nothing is labelled or detected here."),
    undrawn ? note(`The ${counted(undrawn, "detection")} with the lowest scores are not drawn.`) : [],
  );
}

function select(id) {
  viewer.selected = id;
  const chosen = viewer.cards.find((card) => card.id === id);
  for (const node of all("#side .card.selected")) {
    node.classList.remove("selected");
    node.querySelector(".actions").replaceChildren();
  }
  chosen?.node.classList.add("selected");
  chosen?.node.querySelector(".actions").append(...[chosen.actions()].flat(3));
  chosen?.node.scrollIntoView({ block: "nearest" });
  stage.selected = chosen?.shapes ?? [];
  layOutStage();
}

function selectNext(step) {
  const at = viewer.cards.findIndex(({ id }) => id === viewer.selected);
  const next = viewer.cards[Math.max(at + step, 0)];
  if (!next) return;
  select(next.id);
  if (stage.zoom > 1) zoomToSelected();
}

// An open suspicion comes before the shape's own card.
function pickShape(shape) {
  const holds = (card) => shape && card.shapes.some((own) => sameShape(own, shape));
  const own = viewer.cards.find((card) => holds(card) && card.id === `${shape.side} ${shape.row}`);
  select((viewer.cards.find((card) => card.isOpen && holds(card)) ?? own ?? viewer.cards.findLast(holds))?.id ?? null);
}

async function showViewer(image, view) {
  const signal = nextScene();
  const [scene, place] = await Promise.all(
    ["", "/place"].map((part) => ask(`/images/${image}${part}`, { view, signal })),
  );
  const isNewImage = scene.image !== viewer.scene?.image || !byId("viewer").open;
  const settledBefore = viewer.cards.filter((card) => card.isOpen === false).map(({ id }) => id);
  Object.assign(viewer, { scene, place });
  if (!byId("viewer").open) byId("viewer").showModal();

  const shapesByPane = scene.panes.map((_, pane) => shapesOf(scene, view, pane).map((shape) => ({ ...shape, pane })));
  const titles = view.baseline === null ? [] : [view.model, view.baseline].map((model) => data.models[model].name);
  const groups = cardGroups(scene, view, shapesByPane[0]);
  viewer.cards = groups.flatMap(([, cards]) => cards);
  drawStage(scene, shapesByPane, titles, pickShape);
  showSide(scene, groups);
  showPlace(scene, place);

  const firstOpen =
    (viewer.cards.find((card) => card.isWanted) ?? viewer.cards.find((card) => card.isOpen))?.id ?? null;
  const hasSettled = viewer.movesOn && viewer.selected?.startsWith("suspicion");
  if (isNewImage) zoomToFit();
  const reopened = viewer.cards.find((card) => card.isOpen && settledBefore.includes(card.id)); // by an undo
  select(isNewImage || hasSettled ? firstOpen : (reopened?.id ?? viewer.selected));
  if (hasSettled && stage.zoom > 1) zoomToSelected();
  viewer.movesOn = false;
  if (isNewImage || !byId("viewer").contains(document.activeElement)) byId("viewer").focus();
  if (place.next !== null && scene.hasPicture) new Image().src = pictureUrl(place.next, "full");
}

function showPlace(scene, { position, count: listed, previous, next }) {
  fill("image-name", scene.name);
  fill("position", `${position === null ? "–" : count(position)} of ${count(listed)}`);
  byId("previous").disabled = previous === null;
  byId("next").disabled = next === null;
}

// A key that is held down must not fill the history, so stepping replaces its entry.
function step(direction) {
  const image = viewer.place?.[direction] ?? null;
  if (image !== null && viewer.scene.image === openImage()) go({ image }, true);
}

async function closeViewer() {
  const [image, page] = [viewer.scene?.image, viewer.place?.page];
  await go({ image: null, page: page ? page + 1 : null });
  document.querySelector(`.tile[data-image="${image}"]`)?.focus();
}

// Presses the control of the selected card that has this key.
function press(key) {
  const control = document.querySelector(`#side .card.selected [data-key="${key}"]`);
  if (control?.tagName === "SELECT") control.focus();
  else control?.click();
}

function makeViewer() {
  const layers = Object.entries(LAYERS).filter(([name]) => data.models.length || ["labels", "names"].includes(name));
  const toggle = (kind) => (event) => {
    byId("stage").classList.toggle(`without-${kind}`, !event.target.checked);
    layOutStage();
  };
  const sample = (kind) => (["truth", "detection"].includes(kind) ? el("i", { class: kind }) : []);
  fill(
    "layers",
    layers.map(([name, kind]) =>
      el("label", {}, el("input", { type: "checkbox", checked: "", change: toggle(kind) }), sample(kind), name),
    ),
  );
  const clicks = {
    close: closeViewer,
    previous: () => step("previous"),
    next: () => step("next"),
    "zoom-in": () => zoomBy(1.5),
    "zoom-out": () => zoomBy(1 / 1.5),
    "zoom-fit": zoomToFit,
  };
  for (const [id, click] of Object.entries(clicks)) byId(id).addEventListener("click", click);
  byId("viewer").addEventListener("close", () => !byId("viewer").open && openImage() !== null && closeViewer());
  new ResizeObserver(layOutStage).observe(byId("stage"));
}
