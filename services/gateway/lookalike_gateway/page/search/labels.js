import { readRoute, updateRoute } from "../route.js";
import { createButton } from "../ui/controls.js";
import { createElement, reconcileChildren } from "../ui/dom.js";
import { formatImageName, getFrameKey } from "../ui/frames.js";
import { createIcon } from "../ui/icons.js";
import { createThumbnail } from "../ui/images.js";

/** Returns whether the method of `route` uses relevance feedback. Copy detection does not. */
export function supportsLabels(route) {
  return route.method !== "copies";
}

/** Returns the route's labels, except that of the image and frame of `label`. */
function getOtherLabels(label) {
  return readRoute().labels.filter((otherLabel) => getFrameKey(otherLabel) !== getFrameKey(label));
}

/** Adds `label` to the route, replacing any label of the same image and frame. */
export function setLabel(label) {
  updateRoute({ labels: [...getOtherLabels(label), label] });
}

/** Returns the list of labeled images; a click removes a label. `matchCache` maps frame keys to results. */
export function createLabelsPanel(collection, matchCache) {
  const list = createElement("ul.labels");
  const helpText = createElement("p.muted");
  const clearButton = createButton("Clear", () => updateRoute({ labels: [] }), {
    kind: "borderless.align-end",
    "aria-label": "Clear the marks",
  });
  const heading = createElement("h2", { tabindex: -1 }, "Your marks");
  const element = createElement(
    "section.stack.labels-panel",
    createElement("div.row", heading, clearButton),
    list,
    helpText,
  );
  let items = new Map();

  function createItem(label) {
    const { isPositive, box } = label;
    const labelName = isPositive ? "right" : "wrong";
    const accessibleName = `${box ? "Part of " : ""}${formatImageName(label)} is marked ${labelName}. Remove the mark`;
    const onclick = () => {
      heading.focus({ preventScroll: true });
      updateRoute({ labels: getOtherLabels(label) });
    };
    const badge = createElement("span.badge", createIcon(isPositive ? "check" : "close"), box && createIcon("box"));
    const imageElement = createThumbnail(collection, matchCache.get(getFrameKey(label)) ?? label);
    return createElement(
      "li",
      createElement(
        `button.thumbnail-button.label.${isPositive ? "positive" : "negative"}`,
        { "aria-label": accessibleName, title: accessibleName, onclick },
        imageElement,
        badge,
      ),
    );
  }

  function applyRoute(route) {
    const keyedLabels = route.labels.map((label) => [JSON.stringify(label), label]);
    items = new Map(keyedLabels.map(([key, label]) => [key, items.get(key) ?? createItem(label)]));
    reconcileChildren(list, [...items.values()]);
    element.hidden = !supportsLabels(route) || !items.size;
    list.scrollLeft = list.scrollWidth;
    const positiveCount = route.labels.filter((label) => label.isPositive).length;
    helpText.textContent = `${positiveCount} right, ${route.labels.length - positiveCount} wrong. Click one to take it back.`;
  }

  return { element, applyRoute };
}
