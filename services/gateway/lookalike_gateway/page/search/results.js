import { createSearchRoute, formatRoute } from "../route.js";
import { createIconButton } from "../ui/controls.js";
import { createElement, reconcileChildren, replaceChildren } from "../ui/dom.js";
import { formatFrame, getFrameKey } from "../ui/frames.js";
import { createMatchOutline, createThumbnail } from "../ui/images.js";
import { RovingTabindex } from "../ui/roving-tabindex.js";
import { createTileControls, createTruncatedId } from "../ui/tile.js";
import { createCompareButton, formatCopyTransform } from "./compare.js";
import { setLabel } from "./labels.js";

const ANIMATION_OPTIONS = { duration: 280, easing: "cubic-bezier(0.2, 0, 0, 1)" };

/** Returns the button that labels `frame` of image `id` as positive or negative. */
function createLabelButton({ id, frame }, isPositive) {
  const [labelName, shortcutKey] = isPositive ? ["right", "Y"] : ["wrong", "N"];
  // The second click of a double click would label the image that moved to this position.
  const action = (event) => event.detail < 2 && setLabel({ id, frame, isPositive });
  const attributes = {
    kind: isPositive ? "positive" : "negative",
    title: `Mark as ${labelName} (${shortcutKey})`,
    "aria-keyshortcuts": shortcutKey,
  };
  return createIconButton(isPositive ? "check" : "close", `Mark ${id} as ${labelName}`, action, attributes);
}

/** Animates a visible `tile` from `previousRect`, or fades it in if that is undefined or distant. */
function animateTile(tile, previousRect) {
  const currentRect = tile.getBoundingClientRect();
  if (currentRect.bottom < 0 || currentRect.top > innerHeight) return;
  const isNearby = previousRect && Math.abs(previousRect.y - currentRect.y) < innerHeight;
  tile.animate(
    isNearby
      ? { translate: [`${previousRect.x - currentRect.x}px ${previousRect.y - currentRect.y}px`, "0 0"] }
      : { opacity: [0, 1] },
    ANIMATION_OPTIONS,
  );
}

/** The grid of search results. Tiles are reused across rankings, so that their movement can be animated. */
export class ResultsGrid {
  element = createElement("ol.results", { "aria-label": "Results" });
  #tiles = new Map();

  constructor(collection, onCompare) {
    this.collection = collection;
    this.onCompare = onCompare;
    this.rovingTabindex = new RovingTabindex(this.element);
    this.rovingTabindex.enableHoverFocus();
  }

  /** Renders `matches` in order, preserving the focused index. */
  renderMatches(matches) {
    const hadFocus = this.element.contains(document.activeElement);
    const focusedIndex = this.rovingTabindex.currentIndex;
    const previousRects = new Map([...this.#tiles.values()].map((tile) => [tile, tile.getBoundingClientRect()]));
    this.#tiles = new Map(matches.map((match, index) => [getFrameKey(match), this.#renderTile(match, index)]));
    reconcileChildren(this.element, [...this.#tiles.values()]);
    // The focus stays at its index, so that the next key press labels the next result.
    if (hadFocus) this.rovingTabindex.focusItem(focusedIndex, { scroll: false });
    this.rovingTabindex.syncTabindex();
    if (previousRects.size && !matchMedia("(prefers-reduced-motion)").matches) {
      for (const tile of this.#tiles.values()) animateTile(tile, previousRects.get(tile));
    }
  }

  /** Returns the tile for `match`, created or reused, updated for position `index`. */
  #renderTile(match, index) {
    const { id, frame } = match;
    const frameText = formatFrame(match);
    const tile =
      this.#tiles.get(getFrameKey(match)) ??
      createElement(
        "li.tile.card",
        createTileControls(match, createThumbnail(this.collection, match)),
        createElement("div.caption"),
      );
    const link = tile.querySelector("a");
    tile.dataset.index = index;
    link.href = formatRoute(createSearchRoute({ id, frame }));
    link.querySelector(".outline")?.remove();
    link.append(createMatchOutline(match) ?? "");
    const score = createElement("b.score.grow", { title: "Score" }, match.score.toFixed(3));
    replaceChildren(
      tile.lastChild,
      createElement(
        "div.full-width",
        createTruncatedId("small", id),
        frameText && createElement("span.tag", frameText),
        match.transform && createElement("small", formatCopyTransform(match)),
      ),
      score,
      match.transform
        ? createCompareButton(id, () => this.onCompare(match))
        : [createLabelButton(match, true), createLabelButton(match, false)],
    );
    return tile;
  }
}
