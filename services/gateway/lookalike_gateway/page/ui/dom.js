const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

/** Returns `children` as a flat array without null, undefined and false. */
function flattenChildren(children) {
  return children.flat(Infinity).filter((child) => child != null && child !== false);
}

/** Creates the element for `selector` with `createNode`. `content` is optional attributes, then children. */
function buildElement(createNode, selector, content) {
  const [tag, ...classes] = selector.split(".");
  const element = createNode(tag);
  if (classes.length) element.classList.add(...classes);
  const attributes = content[0]?.constructor === Object ? content.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...flattenChildren(content));
  return element;
}

/**
 * Returns an HTML element, as in `createElement("a.chip", {href, onclick}, "text", child)`. Strings become text nodes
 * and are never parsed as markup.
 */
export function createElement(selector, ...content) {
  return buildElement((tag) => document.createElement(tag), selector, content);
}

/** Returns an SVG element. The arguments are those of `createElement`. */
export function createSvgElement(selector, ...content) {
  return buildElement((tag) => document.createElementNS(SVG_NAMESPACE, tag), selector, content);
}

/** Replaces the children of `element`. Arrays are flattened; null, undefined and false are skipped. */
export function replaceChildren(element, ...children) {
  element.replaceChildren(...flattenChildren(children));
}

/** Sets the children of `parent`. Those already in order are not moved, so they keep their focus and decoded images. */
export function reconcileChildren(parent, children) {
  const retainedChildren = new Set(children);
  for (const child of [...parent.children]) if (!retainedChildren.has(child)) child.remove();
  let cursor = parent.firstChild;
  for (const child of children) {
    if (child === cursor) cursor = cursor.nextSibling;
    else parent.insertBefore(child, cursor);
  }
}

/** Calls `listener` after each resize of `element`, until `signal` aborts. */
export function observeResize(element, signal, listener) {
  // Deferring to the next animation frame lets `listener` change sizes without a ResizeObserver loop error.
  const observer = new ResizeObserver(() => requestAnimationFrame(() => signal.aborted || listener()));
  observer.observe(element);
  signal.addEventListener("abort", () => observer.disconnect());
}

/** Calls `listener` once when `element` enters the viewport, unless `signal` aborts first. */
export function observeFirstIntersection(element, signal, listener) {
  const observer = new IntersectionObserver((entries) => {
    if (!entries.some((entry) => entry.isIntersecting)) return;
    observer.disconnect();
    listener();
  });
  observer.observe(element);
  signal.addEventListener("abort", () => observer.disconnect());
}

/** Returns whether the key or paste `event` targets a text field or occurs while a dialog is open. */
export function isTextInputEvent(event) {
  return Boolean(event.target.closest?.("input:not([type=radio]), textarea") || document.querySelector("dialog[open]"));
}

export function clampValue(value, min, max) {
  return Math.min(Math.max(value, min), max);
}
