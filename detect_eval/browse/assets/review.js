// Decisions: the buttons that make them, undoing them, and the list of all. The server writes each one at once.

const otherTabs = new BroadcastChannel("decisions");
const ownDecisions = []; // the keys of those made in this tab, the latest last
let isWriting = false;

// One at a time, so that a key that is pressed twice cannot decide about what has not been drawn yet.
async function write(request) {
  if (isWriting) return;
  isWriting = true;
  try {
    await request();
    otherTabs.postMessage("changed");
    await refresh();
  } finally {
    isWriting = false;
  }
}

function decide(choice) {
  return write(async () => {
    const { key } = await ask("/decisions", { method: "POST", body: JSON.stringify(choice) });
    ownDecisions.push(key);
    viewer.movesOn = true;
    toast("Saved.", { action: el("button", { class: "link", click: () => undo(key) }, "Undo") });
  });
}

function undo(key) {
  return write(async () => {
    await ask(`/decisions/${key}`, { method: "DELETE" });
    if (ownDecisions.includes(key)) ownDecisions.splice(ownDecisions.lastIndexOf(key), 1);
    toast("Undone.");
  });
}

// This tab's last decision or, as after a reload, the last one about the open image.
function undoLast() {
  const key = ownDecisions.at(-1) ?? (byId("viewer").open ? viewer.scene?.decisions.at(-1)?.key : null);
  return key ? undo(key) : toast("There is nothing to undo here. Fixes lists every decision.");
}

// `key` is the one on the keyboard that presses it while its card is selected.
function actionButton(text, key, choice, kind = "") {
  return el(
    "button",
    { class: `action ${kind}`, "data-key": key, click: () => decide(choice) },
    text,
    key ? el("kbd", {}, key) : [],
  );
}

// Choosing in the list decides nothing yet, since arrow keys and typing change a closed list's value at each step.
function classChooser(image, label) {
  const names = data.classes.slice(0, data.labelClasses).map((name, at) => [at, name]);
  const list = el("select", { "aria-label": "New class", "data-key": "C" }, options([["", "Change class…"], ...names]));
  const save = () => list.value && decide({ action: "relabel", image, object: label.row, cls: Number(list.value) });
  const button = el("button", { class: "action main", hidden: "", click: save }, "Save");
  list.addEventListener("change", () => (button.hidden = !list.value));
  list.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !list.value) return;
    event.preventDefault();
    save();
  });
  return el("span", { class: "chooser" }, list, button);
}

function labelActions(image, label) {
  if (label.decision?.action === "delete") return [];
  return [
    classChooser(image, label),
    actionButton("Delete label", "D", { action: "delete", image, object: label.row }),
  ];
}

// `label` is the one that the detection disagrees with, if there is one.
function acceptButton(image, model, detection, label) {
  if (detection.cls < 0 || detection.cls >= data.labelClasses) return [];
  const name = data.classes[detection.cls];
  const accept = { action: "accept", image, model, detection: detection.row };
  if (!label) return actionButton(`Add as ${name}`, "A", accept, "main");
  if (label.cls === detection.cls)
    return actionButton("Use the detection's shape", "A", { ...accept, object: label.row }, "main");
  return actionButton(
    `Make it ${name}`,
    "A",
    { action: "relabel", image, object: label.row, cls: detection.cls },
    "main",
  );
}

function suspicionActions(image, model, suspicion, { label, other, detection }) {
  const dismiss = {
    action: "dismiss",
    image,
    model,
    suspicion: suspicion.kind,
    object: suspicion.object,
    detection: suspicion.detection,
  };
  const deleteButton = (shape, text, key) => actionButton(text, key, { action: "delete", image, object: shape.row });
  const ofPair = () => {
    const [name, otherName] = [label, other].map(({ cls }) => data.classes[cls]);
    const texts =
      name === otherName ? ["Delete the second", "Delete the first"] : [`Delete ${name}`, `Delete ${otherName}`];
    return [deleteButton(label, texts[0], "D"), deleteButton(other, texts[1], null), classChooser(image, label)];
  };
  return [
    detection ? acceptButton(image, model, detection, label) : [],
    other ? ofPair() : label ? labelActions(image, label) : [],
    actionButton("Dismiss", "X", dismiss),
  ];
}

const decisionLine = ({ key, text }, ...more) =>
  el(
    "p",
    { class: "decision" },
    el("span", {}, text),
    more,
    el("button", { class: "link", click: () => undo(key) }, "Undo"),
  );

const nextFixes = latestOnly();

async function showFixes() {
  const signal = nextFixes();
  const { decisions, path, command } = await ask("/decisions", { signal });
  const link = ({ image, name }) =>
    el("button", { class: "link name", click: () => (byId("fixes").close(), go({ image })) }, name);
  const scores = el("div", { id: "corrected" });
  fill(
    "fixes",
    el("h2", {}, counted(decisions.length, "decision")),
    note(`Each is saved at once to ${path}. The ground truth is never changed.`),
    scores,
    el("h3", {}, "To write the corrected labels"),
    el(
      "p",
      { class: "command" },
      el("code", {}, command),
      el("button", { class: "pill", click: ({ target }) => copy(command, target) }, "Copy"),
    ),
    note(
      "Add --to yolo, voc, cvat or labelstudio for another format, and --only-flagged for only the images that need a look.",
    ),
    el(
      "div",
      { class: "decisions" },
      decisions.toReversed().map((decision) => decisionLine(decision, link(decision))),
    ),
  );
  if (!byId("fixes").open) byId("fixes").showModal();
  if (!decisions.length || !data.models.length) return;
  const corrected = await ask("/corrected", { signal });
  const line = ({ name, metric }, at) =>
    el(
      "p",
      {},
      `${metric} of ${name}: ${corrected[at][0]} → `,
      el("b", {}, corrected[at][1]),
      " on the corrected labels",
    );
  scores.append(...data.models.map(line));
}
