import { createButton, createField } from "../ui/controls.js";
import { openDialog } from "../ui/dialog.js";
import { createElement, observeResize } from "../ui/dom.js";
import { formatImageName } from "../ui/frames.js";
import { createFrame, createFullSizeImage, createMatchOutline } from "../ui/images.js";

/** Returns display text for the overlap, mirroring, rotation and scale of a copy. */
export function formatCopyTransform({ angle, scale, mirrored, overlap }) {
  const rotationDegrees = Math.abs(Math.round(((((angle + 180) % 360) + 360) % 360) - 180));
  const changes = [
    mirrored && "mirrored",
    rotationDegrees > 1 && `turned ${rotationDegrees}°`,
    Math.abs(scale - 1) > 0.03 && `${Number((1 / scale).toPrecision(2))}× the size`,
  ];
  return [`${Math.round(100 * overlap)}% shared`, ...changes].filter(Boolean).join(", ");
}

export function createCompareButton(id, action) {
  const attributes = { "aria-label": `Compare ${id}`, title: "Compare (C)", "aria-keyshortcuts": "C" };
  return createButton("Compare", action, { iconName: "compare", ...attributes });
}

/** Returns the inverse of a 3 × 3 homography as a `DOMMatrix`. */
function invertHomography([[a, b, c], [d, e, f], [g, i, j]]) {
  return new DOMMatrix([a, d, 0, g, b, e, 0, i, 0, 0, 1, 0, c, f, 0, j]).inverse();
}

/** Returns the `transform`, `polygon` and `scale` of a copy with the roles of the example and the match swapped. */
export function invertCopyGeometry({ transform, polygon, scale }) {
  const inverse = invertHomography(transform);
  const points = polygon.map(([x, y]) => inverse.transformPoint({ x, y }));
  return {
    transform: [1, 2, 4].map((row) => [1, 2, 4].map((column) => inverse[`m${column}${row}`])),
    polygon: points.map(({ x, y, w }) => [x / w, y / w]),
    scale: 1 / scale,
  };
}

/** Returns the matrix that maps a match's pixel coordinates to the example's. */
function computeAlignmentMatrix({ transform, polygon: [[x, y]] }) {
  const inverse = invertHomography(transform);
  // A homography is invariant to sign, but CSS clips points with a negative w.
  const sign = Math.sign(inverse.transformPoint({ x, y }).w);
  return new DOMMatrix([...inverse.toFloat64Array()].map((value) => sign * value));
}

/** Returns the image of `match`, warped into the coordinates of an example of dimensions `size`. */
function createAlignedCopy(collection, match, size, signal) {
  const layer = createElement("div.warped", createFullSizeImage(collection, match, signal));
  const element = createElement("div.aligned", layer);
  observeResize(element, signal, () => {
    // The layer is laid out near its displayed size, to bound the size of its bitmap.
    const zoom = element.clientWidth / size.width;
    const layerScale = Math.min(zoom * match.scale, 4000 / Math.max(match.width, match.height));
    Object.assign(layer.style, { width: `${match.width * layerScale}px`, height: `${match.height * layerScale}px` });
    layer.style.transform = new DOMMatrix()
      .scale(zoom)
      .multiply(computeAlignmentMatrix(match))
      .scale(1 / layerScale);
  });
  return element;
}

/** Returns the image of `match` with the outline of the region that matched. */
export function createOutlinedImage(collection, match, signal) {
  return createFrame(match, createFullSizeImage(collection, match, signal), createMatchOutline(match));
}

function createFigure(caption, content) {
  return createElement(
    "figure",
    createElement("div.image-viewport", content),
    createElement("figcaption.truncate", caption),
  );
}

/**
 * Returns the figures of `example` and of the copy `match`, both aligned and as stored, and the slider that overlays
 * them. `collection` holds `match`, and `nouns` names the two in the captions.
 */
export function createComparison(collection, example, match, signal, nouns = { example: "example", copy: "copy" }) {
  const storedFigure = createFigure(`The ${nouns.copy} as stored`, createOutlinedImage(collection, match, signal));
  if (!example.size) return [createElement("div.comparison", storedFigure)];
  const overlay = createAlignedCopy(collection, match, example.size, signal);
  const setOverlayOpacity = ({ target }) => overlay.style.setProperty("opacity", target.value / 100);
  overlay.style.opacity = 0;
  return [
    createElement(
      "div.comparison",
      createFigure(
        `The ${nouns.example}, ${example.name}`,
        createFrame(example.size, example.createImage(signal), overlay),
      ),
      createFigure(
        `The ${nouns.copy}, aligned`,
        createFrame(example.size, createAlignedCopy(collection, match, example.size, signal)),
      ),
      storedFigure,
    ),
    createField(
      `Fade the ${nouns.copy} over the ${nouns.example}`,
      createElement("input", { type: "range", value: 0, oninput: setOverlayOpacity }),
    ),
  ];
}

/** Opens a dialog that compares `example` with the copy `match`. */
export function showComparison(collection, example, match) {
  const dialog = openDialog("large", `Compare with ${formatImageName(match)}`);
  dialog.append(
    createElement("p.muted", formatCopyTransform(match)),
    ...createComparison(collection, example, match, dialog.closeSignal),
  );
}
