// Builds elements. A string only ever becomes a text node or an attribute, never markup.

export const byId = (id) => document.getElementById(id);

const isPresent = (value) => value !== null && value !== undefined && value !== false;

export function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter(isPresent));
  return node;
}

function build(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (!isPresent(value)) continue;
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) node.style.setProperty(name, value);
    else node.setAttribute(name, value);
  }
  return fill(node, children);
}

/** `kind` is a tag with any classes, as in "p.quiet". */
export function el(kind, attributes = {}, ...children) {
  const [tag, ...classes] = kind.split(".");
  const node = document.createElement(tag);
  if (classes.length) node.classList.add(...classes);
  return build(node, attributes, children);
}

export const svg = (tag, attributes, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const button = (kind, label, onclick, attributes = {}) =>
  el(`button${kind}`, { type: "button", onclick, ...attributes }, label);

/** Figures under their labels, from [label, value] pairs. One with no value is left out. */
export const facts = (...pairs) =>
  el(
    "dl.facts",
    {},
    pairs
      .filter(([, value]) => isPresent(value))
      .map(([label, value]) => el("div", {}, el("dt", {}, label), el("dd", {}, value))),
  );

/** Leaves equal text alone, which a screen reader would otherwise announce again. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

const drawnFrom = new WeakMap();

/**
 * Draws `node` anew only if `inputs` changed, so that polling disturbs no click or selection.
 * Focus goes back to the element with the same id, or else stays within `node`.
 * Returns whether it drew.
 */
export function redraw(node, inputs, draw) {
  const signature = JSON.stringify(inputs);
  if (drawnFrom.get(node) === signature) return false;
  drawnFrom.set(node, signature);
  const focused = node.contains(document.activeElement) && document.activeElement;
  fill(node, draw());
  if (focused) focus(byId(focused.id) ?? node);
  return true;
}

export function focus(node) {
  if (node.tabIndex < 0) node.tabIndex = -1;
  node.focus({ preventScroll: true });
}
