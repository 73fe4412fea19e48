import { Collection } from "../api/collection.js";
import { waitMilliseconds } from "../api/http.js";
import { openDetails } from "../route.js";
import { createComparison, createOutlinedImage, formatCopyTransform, invertCopyGeometry } from "../search/compare.js";
import { createIconButton } from "../ui/controls.js";
import { createElement, replaceChildren } from "../ui/dom.js";
import { formatImageName } from "../ui/frames.js";
import { createFullSizeImage } from "../ui/images.js";
import { createTruncatedId } from "../ui/tile.js";
import { STATUS_LABELS } from "./summary.js";

/** An input event sooner than this after a match was painted cannot be a reaction to it. */
const MIN_DISPLAY_MS = 200;
const GONE_MESSAGE = "This is no longer a match. The watch has learned more, or an image was deleted or replaced.";
const LOAD_ERROR_MESSAGE = "The pictures could not be loaded, so no verdict is taken. Reload the page to try again.";

/** Returns the watched image of `match`, or its reference if `prefix` is `reference_`, in the form of a result. */
export function getMatchImage(match, prefix = "") {
  const fields = ["frame", "width", "height", "thumbnail"].map((name) => [name, match[prefix + name]]);
  return { id: prefix ? match.reference_id : match.image_id, ...Object.fromEntries(fields) };
}

/** Returns the image of `match` aligned beside its reference, or for a concept the image with its box. */
function createFigures(collection, watch, match, signal) {
  const image = getMatchImage(match);
  if (!match.reference_id)
    return createElement("div.image-viewport", createOutlinedImage(collection, { ...image, box: match.box }, signal));
  const reference = getMatchImage(match, "reference_");
  const example = {
    name: formatImageName(reference),
    size: reference,
    createImage: () => createFullSizeImage(Collection.getByName(watch.reference_collection), reference, signal),
  };
  const nouns = { example: "reference", copy: "match" };
  return createComparison(collection, example, { ...image, ...invertCopyGeometry(match) }, signal, nouns);
}

/** Shows the selected match, and tracks since when it has been visible. `onSettled` runs when that changes. */
export class MatchPanel {
  #heading = createElement("div.grow", { "aria-live": "polite" });
  #statusTag = createElement("span");
  #figures = createElement("div.stack");
  #notice = createElement("p.error-message", { role: "alert" });
  #match;
  #renderKey;
  #renderController;
  #hasLoadError = false;
  /** The `performance.now()` from which input applies to the rendered match. */
  #settledAtMs = Infinity;

  constructor(collection, signal, onSettled) {
    Object.assign(this, { collection, signal, onSettled });
    const showDetails = () => openDetails(this.#match.image_id, this.#match.frame);
    const detailsButton = createIconButton("info", "Details of the match", showDetails);
    this.element = createElement(
      "section.stack.match-panel",
      { "aria-label": "The match" },
      createElement("div.row.nowrap", this.#heading, this.#statusTag, detailsButton),
      this.#figures,
      this.#notice,
    );
  }

  /** Returns whether the rendered match had been displayed for `MIN_DISPLAY_MS` at the time `timeMs`. */
  wasSettledAt(timeMs) {
    return timeMs >= this.#settledAtMs;
  }

  /** Whether the center of the first figure is within the viewport. */
  get isInViewport() {
    const { top, height } = this.#figures.querySelector(".image-viewport").getBoundingClientRect();
    const visibleTop = Math.max(document.querySelector("header").getBoundingClientRect().bottom, 0);
    return top + height / 2 > visibleTop && top + height / 2 < innerHeight;
  }

  /** Renders `match`, which may be undefined. The figures stay as they are unless its id or frame has changed. */
  renderMatch(watch, match, isGone) {
    const renderKey = match && `${match.id} ${match.frame}`;
    this.#match = match;
    this.element.hidden = !match;
    if (renderKey !== this.#renderKey) {
      [this.#renderKey, this.#settledAtMs, this.#hasLoadError] = [renderKey, Infinity, false];
      this.#renderController?.abort();
      this.#renderController = new AbortController();
      if (match) this.#renderFigures(watch, match, AbortSignal.any([this.signal, this.#renderController.signal]));
    }
    if (!match) return;
    this.#statusTag.className = `tag ${match.status}`;
    this.#statusTag.textContent = STATUS_LABELS[match.status];
    const message =
      (isGone && GONE_MESSAGE) || (this.#hasLoadError && LOAD_ERROR_MESSAGE) || match.metadata_error || "";
    if (this.#notice.textContent !== message) this.#notice.textContent = message;
  }

  async #renderFigures(watch, match, signal) {
    const scoreText = `Score ${match.score.toFixed(3)}`;
    // `formatCopyTransform` describes the size of the result, which in a watch is the reference.
    const transformText = match.transform && formatCopyTransform({ ...match, scale: 1 / match.scale });
    replaceChildren(
      this.#heading,
      createTruncatedId("h2", formatImageName(getMatchImage(match))),
      createElement("small", [scoreText, transformText].filter(Boolean).join(" · ")),
    );
    replaceChildren(this.#figures, createFigures(this.collection, watch, match, signal));
    const results = await Promise.allSettled([...this.#figures.querySelectorAll("img")].map((image) => image.decode()));
    await new Promise(requestAnimationFrame);
    await waitMilliseconds(MIN_DISPLAY_MS);
    if (signal.aborted) return;
    this.#hasLoadError = results.some(({ status }) => status === "rejected");
    if (!this.#hasLoadError) this.#settledAtMs = performance.now();
    this.onSettled();
  }
}
