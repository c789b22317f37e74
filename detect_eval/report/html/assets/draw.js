// What the report and the page of `browse` share: elements, the address, and shapes over a picture.
// Text always enters a page as a text node, never as markup.

const SVG_TAGS = new Set(["svg", "g", "path", "rect", "circle", "line", "text", "image", "title"]);

// An attribute that is a function is a listener, and one that is null is left out.
function el(tag, attributes = {}, ...children) {
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== null) node.setAttribute(name, value);
  }
  for (const child of children.flat(2)) node.append(child);
  return node;
}

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);
const fill = (id, ...children) => byId(id)?.replaceChildren(...children.flat(2));
const note = (text) => el("p", { class: "note" }, text);

// Values arrive rounded, so that these show the very digits of the command line.
const rate = (value) => (value === null ? "-" : value.toFixed(3));
const count = (value) => value.toLocaleString("en");
const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : noun.endsWith("s") ? "es" : "s"}`;

// Copies text, and says so on the button that was pressed.
async function copy(text, button) {
  const label = button.textContent;
  button.textContent = await navigator.clipboard.writeText(text).then(
    () => "Copied",
    () => "Not allowed",
  );
  setTimeout(() => (button.textContent = label), 1200);
}

// The view lives in the address, after the "#", so that reload, Back and bookmarks all work.
const address = {
  read: () => new URLSearchParams(location.hash.slice(1)),

  // A value of null takes its key out. With `replace`, Back passes over the view that is left.
  write(changes, replace = false) {
    const values = address.read();
    for (const [key, value] of Object.entries(changes)) {
      if (value === null || value === "") values.delete(key);
      else values.set(key, value);
    }
    if (`${values}` !== `${address.read()}`) history[replace ? "replaceState" : "pushState"](null, "", `#${values}`);
  },
};

// One shape. Its kind is "truth" or "detection", with any classes that colour it. A dark edge sets it off the picture.
function mark(kind, lines, dots) {
  const paths = (role) => [
    el("path", { class: role, d: lines }),
    dots ? el("path", { class: `${role} dots`, d: dots }) : [],
  ];
  return el("g", { class: `mark ${kind}` }, paths("edge"), paths("ink"));
}

// A picture, stretched to the size that its marks are measured in. Without a source the background is blank.
function markedPicture(source, [width, height], marks, label) {
  const picture = source
    ? el("image", { href: source, width, height, preserveAspectRatio: "none" })
    : el("rect", { class: "blank", width, height });
  return el(
    "svg",
    { class: "picture", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label },
    picture,
    marks,
  );
}

const legend = (...entries) => entries.map(([kind, text]) => el("span", {}, el("i", { class: kind }), text));
