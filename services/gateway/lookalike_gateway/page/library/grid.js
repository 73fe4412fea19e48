import { formatFileFields } from "../filter/file-fields.js";
import { createElement, observeResize, reconcileChildren } from "../ui/dom.js";
import { formatCount } from "../ui/format.js";
import { getFrameNoun } from "../ui/frames.js";
import { createThumbnail } from "../ui/images.js";
import { RovingTabindex } from "../ui/roving-tabindex.js";
import { createTileControls } from "../ui/tile.js";
import { formatSortValue } from "./sorting.js";

const MIN_TILE_PX = 170;
const MIN_COLUMN_COUNT = 3;
const OVERSCAN_ROWS = 3;
const PREFETCH_ROWS = 20;

/** Returns the tile of `image`. Its tooltip has the file fields, and its badges the frame count and the sort value. */
function createTile({ collection, query }, image) {
  const fieldTexts = formatFileFields(image).flatMap(([label, text]) => (text ? [`${label}: ${text}`] : []));
  const badgeTexts = [
    image.frame_count > 1 && formatCount(image.frame_count, getFrameNoun(image).toLowerCase()),
    formatSortValue(image, query.sort),
  ];
  const badges = createElement(
    "span.tile-badges",
    badgeTexts.filter(Boolean).map((text) => createElement("span", text)),
  );
  const content = [createThumbnail(collection, image), badges];
  return createElement("li.tile", createTileControls(image, content, [image.id, ...fieldTexts].join("\n")));
}

/** A virtualized grid of square tiles. Only the rows near the viewport are in the DOM. */
export class VirtualGrid {
  element = createElement("ul.grid", { "aria-label": "Images" });
  #tiles = new Map();
  #columnCount = MIN_COLUMN_COUNT;
  #tileSizePx = 0;
  #renderKey;

  constructor(listing, signal) {
    this.listing = listing;
    const getItemCount = () => listing.images.length;
    this.rovingTabindex = new RovingTabindex(this.element, {
      getItemCount,
      getColumnCount: () => this.#columnCount,
      renderTiles: () => this.renderTiles(),
    });
    addEventListener("scroll", () => this.renderTiles(), { signal, passive: true });
    addEventListener("resize", () => this.updateLayout(), { signal });
    observeResize(this.element, signal, () => this.updateLayout());
  }

  /** Recomputes the column count, tile size and grid height, then renders. */
  updateLayout() {
    const width = this.element.clientWidth;
    if (!width) return;
    const columnCount = Math.max(Math.floor(width / MIN_TILE_PX), MIN_COLUMN_COUNT);
    const scrolledItemCount = this.#tileSizePx
      ? (-this.element.getBoundingClientRect().top / this.#tileSizePx) * this.#columnCount
      : 0;
    const isResized = width / columnCount !== this.#tileSizePx;
    [this.#columnCount, this.#tileSizePx, this.#renderKey] = [columnCount, width / columnCount, undefined];
    this.element.style.setProperty("--tile-size", `${this.#tileSizePx}px`);
    this.element.style.height = `${Math.ceil(this.listing.images.length / columnCount) * this.#tileSizePx}px`;
    // Keep the same images in the viewport after a resize or an orientation change.
    if (isResized && scrolledItemCount > 0)
      scrollBy(0, this.element.getBoundingClientRect().top + (scrolledItemCount / columnCount) * this.#tileSizePx);
    this.renderTiles();
  }

  /** Renders the rows near the viewport, and loads the next page within `PREFETCH_ROWS` of the end. */
  renderTiles() {
    if (!this.#tileSizePx || !this.element.isConnected) return;
    const { images } = this.listing;
    const scrollOffsetPx = -this.element.getBoundingClientRect().top;
    const startIndex = Math.max(Math.floor(scrollOffsetPx / this.#tileSizePx) - OVERSCAN_ROWS, 0) * this.#columnCount;
    const endIndex = Math.min(
      (Math.ceil((scrollOffsetPx + innerHeight) / this.#tileSizePx) + OVERSCAN_ROWS) * this.#columnCount,
      images.length,
    );
    if (endIndex + PREFETCH_ROWS * this.#columnCount > images.length && !this.listing.error)
      this.listing.loadNextPage();
    const renderKey = `${startIndex} ${endIndex} ${this.rovingTabindex.currentIndex}`;
    if (renderKey === this.#renderKey) return;
    this.#renderKey = renderKey;
    const indices = new Set(Array.from({ length: endIndex - startIndex }, (_, offset) => startIndex + offset));
    // The focused tile stays in the DOM, because removing it would lose the focus.
    if (images.length) indices.add(Math.min(this.rovingTabindex.currentIndex, images.length - 1));
    this.#tiles = new Map([...indices].sort((a, b) => a - b).map((index) => this.#positionTile(images[index], index)));
    reconcileChildren(this.element, [...this.#tiles.values()]);
    this.rovingTabindex.syncTabindex();
  }

  /** Returns `[key, tile]` for `image`, with the tile translated to the grid cell `index`. */
  #positionTile(image, index) {
    const key = `${image.sha256} ${image.id}`;
    const tile = this.#tiles.get(key) ?? createTile(this.listing, image);
    tile.dataset.index = index;
    tile.ariaPosInSet = index + 1;
    tile.ariaSetSize = this.listing.isComplete ? this.listing.images.length : -1;
    tile.style.translate = `${(index % this.#columnCount) * this.#tileSizePx}px ${Math.floor(index / this.#columnCount) * this.#tileSizePx}px`;
    return [key, tile];
  }
}
