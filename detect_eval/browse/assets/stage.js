// One image, large: a pane for each model, which zoom and move together. Boxes are [x, y, width, height].

const MOST_ZOOM = 60;
const MOST_TAGS = 120;
const CLICK_SLACK = 4; // pixels that the pointer may move in a click
const TAG_HEIGHT = 18;

const stage = {
  size: [1, 1], // of the scene
  centre: [0, 0],
  zoom: 1, // 1 shows the whole image
  panes: [], // each {node, svg, tags, shapes}, where a shape has its `mark`
  selected: [],
  hovered: null,
};

const sameShape = (a, b) => a.side === b.side && a.row === b.row && (a.side === "truth" || a.pane === b.pane);
const isSelected = (shape) => stage.selected.some((own) => sameShape(own, shape));
const isVisible = (shape) => getComputedStyle(shape.mark).display !== "none";

// `titles` names the panes. `onPick` gets the shape that is clicked, or null.
function drawStage(scene, shapesByPane, titles, onPick) {
  const source = scene.hasPicture ? pictureUrl(scene.image, "full") : null;
  stage.size = scene.size;
  stage.hovered = null;
  stage.panes = shapesByPane.map((shapes, at) => {
    for (const shape of shapes) shape.mark = markOf(shape);
    const marks = [...inDrawingOrder(shapes).map((shape) => shape.mark), ...addedMarks(scene)];
    const svg = markedPicture(source, scene.size, marks, scene.name);
    const [tags, remark] = [
      el("div", { class: "tags" }),
      el("p", { class: "remark" }, source ? "" : "The picture is missing."),
    ];
    svg.firstChild.addEventListener("error", () => remark.append("The picture cannot be read."));
    const title = titles[at] ? el("p", { class: "title" }, titles[at]) : [];
    const pane = { node: el("div", { class: "pane" }, svg, tags, title, remark), svg, tags, shapes };
    listenToPointer(pane, onPick);
    return pane;
  });
  // The baseline comes first, as what was there before. Wide pictures go one above the other.
  const { clientWidth, clientHeight } = byId("stage");
  byId("stage").classList.toggle("stacked", scene.size[0] / scene.size[1] > clientWidth / clientHeight);
  fill("stage", stage.panes.map(({ node }) => node).reverse());
}

// The part of the scene that a pane shows, and the pixels to one of its units.
function windowOf({ node }) {
  const scale = stage.zoom * Math.min(node.clientWidth / stage.size[0], node.clientHeight / stage.size[1]) * 0.97;
  const [width, height] = [node.clientWidth / scale, node.clientHeight / scale];
  return { left: stage.centre[0] - width / 2, top: stage.centre[1] - height / 2, width, height, scale };
}

function layOutStage() {
  for (const pane of stage.panes.filter(({ node }) => node.clientWidth)) {
    const { left, top, width, height } = windowOf(pane);
    pane.svg.setAttribute("viewBox", `${left} ${top} ${width} ${height}`);
    for (const shape of pane.shapes) {
      shape.mark.classList.toggle("selected", isSelected(shape));
      shape.mark.classList.toggle("hovered", Boolean(stage.hovered) && sameShape(stage.hovered, shape));
    }
    placeTags(pane);
  }
}

function tagText(shape) {
  const { action, cls } = shape.decision ?? {};
  const decided = { relabel: ` → ${data.classes[cls]}`, delete: " (deleted)", accept: " (replaced)" }[action] ?? "";
  return [data.classes[shape.cls] + decided, shape.score, !shape.pane && shape.change].filter(Boolean).join(" ");
}

// A label's name goes above its box and a detection's below, unless it would cover a name that matters more.
function placeTags(pane) {
  const { left, top, scale } = windowOf(pane);
  const weight = (shape) =>
    4 * shape.mark.matches(".selected, .hovered") +
    2 * Boolean(shape.isSuspect || shape.change || shape.decision) +
    isMistake(shape);
  const isNamed = (shape) =>
    weight(shape) >= 4 ||
    (shape.isPicked && (weight(shape) || (shape.side === "truth" && shape.bounds[2] * scale > 48)));
  const taken = [];
  const tags = [];
  for (const shape of pane.shapes.filter(isNamed).sort((a, b) => weight(b) - weight(a))) {
    const [x, y, width, height] = shape.bounds.map((value, at) => (value - [left, top, 0, 0][at]) * scale);
    if (x + width < 0 || y + height < 0 || x > pane.node.clientWidth || y > pane.node.clientHeight) continue;
    const text = tagText(shape);
    const length = 7 * text.length + 10;
    const place = {
      x: Math.max(Math.min((shape.anchor[0] - left) * scale - 1, pane.node.clientWidth - length), 0),
      y: Math.min(
        Math.max(shape.side === "truth" ? y - TAG_HEIGHT - 1 : y + height + 1, 0),
        pane.node.clientHeight - TAG_HEIGHT,
      ),
      length,
    };
    const covers = (other) =>
      Math.abs(other.y - place.y) < TAG_HEIGHT && place.x < other.x + other.length && other.x < place.x + length;
    if (taken.some(covers) || !isVisible(shape)) continue;
    taken.push(place);
    tags.push(
      el(
        "span",
        {
          class: [...shape.mark.classList].filter((kind) => kind !== "mark").join(" "),
          style: `left:${place.x}px;top:${place.y}px`,
        },
        el("b", {}, text),
      ),
    );
    if (tags.length === MOST_TAGS) break;
  }
  pane.tags.replaceChildren(...tags);
}

// The point of the scene that is `fixed` stays where it is on the screen.
function zoomBy(factor, fixed = stage.centre) {
  const zoom = Math.min(Math.max(stage.zoom * factor, 0.5), MOST_ZOOM);
  stage.centre = stage.centre.map((value, axis) => fixed[axis] + ((value - fixed[axis]) * stage.zoom) / zoom);
  stage.zoom = zoom;
  layOutStage();
}

function zoomToFit() {
  stage.centre = stage.size.map((side) => side / 2);
  stage.zoom = 1;
  layOutStage();
}

function zoomToSelected() {
  if (!stage.selected.length) return;
  const reach = (axis) => stage.selected.flatMap(({ bounds: box }) => [box[axis], box[axis] + box[axis + 2]]);
  const [lows, highs] = [Math.min, Math.max].map((extreme) => [0, 1].map((axis) => extreme(...reach(axis))));
  stage.centre = lows.map((low, axis) => (low + highs[axis]) / 2);
  stage.zoom = Math.min(...stage.size.map((side, axis) => side / (2.5 * (highs[axis] - lows[axis]) + side / 12)));
  zoomBy(1);
}

function pointOf(pane, { clientX, clientY }) {
  const [{ left, top, scale }, frame] = [windowOf(pane), pane.node.getBoundingClientRect()];
  return [left + (clientX - frame.left) / scale, top + (clientY - frame.top) / scale];
}

// Of the shapes whose boxes hold the point, the one with the nearest edge, so that each can be reached.
function shapeAt(pane, event) {
  const [[x, y], slack] = [pointOf(pane, event), CLICK_SLACK / windowOf(pane).scale];
  const depth = ({ bounds: box }) => Math.min(x - box[0], y - box[1], box[0] + box[2] - x, box[1] + box[3] - y);
  const under = pane.shapes.filter((shape) => depth(shape) >= -slack && isVisible(shape));
  return under.sort((a, b) => Math.abs(depth(a)) - Math.abs(depth(b)))[0] ?? null;
}

function hover(shape) {
  if (shape === stage.hovered) return;
  stage.hovered = shape;
  layOutStage();
}

function listenToPointer(pane, onPick) {
  let drag = null;
  const listeners = {
    wheel(event) {
      event.preventDefault();
      zoomBy(Math.exp(-event.deltaY * (event.ctrlKey ? 0.01 : 0.002)), pointOf(pane, event));
    },
    pointerdown(event) {
      drag = { from: [event.clientX, event.clientY], centre: stage.centre, hasMoved: false };
      pane.node.setPointerCapture(event.pointerId);
    },
    pointermove(event) {
      if (!drag) return hover(shapeAt(pane, event));
      const moved = [event.clientX - drag.from[0], event.clientY - drag.from[1]];
      drag.hasMoved ||= Math.hypot(...moved) > CLICK_SLACK;
      if (!drag.hasMoved) return;
      stage.centre = drag.centre.map((value, axis) => value - moved[axis] / windowOf(pane).scale);
      layOutStage();
    },
    pointerup(event) {
      if (drag && !drag.hasMoved) onPick(shapeAt(pane, event));
      drag = null;
    },
    pointercancel: () => (drag = null),
    pointerleave: () => hover(null),
    dblclick: (event) => zoomBy(2, pointOf(pane, event)),
  };
  for (const [name, listener] of Object.entries(listeners))
    pane.node.addEventListener(name, listener, { passive: false });
}
