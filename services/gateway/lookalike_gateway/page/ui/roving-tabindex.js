import { clampValue } from "./dom.js";

const TEXT_CONTROL_SELECTOR = "input:not([type=radio], [type=checkbox]), select, textarea";
const ARROW_CONTROL_SELECTOR = `${TEXT_CONTROL_SELECTOR}, [type=radio], [role=application], [data-index]`;

/** Returns whether the key `event` is reserved for a dialog, a menu, a browser shortcut or a control in `selector`. */
function isReservedKeyEvent(event, selector) {
  const hasModifier = event.altKey || event.ctrlKey || event.metaKey;
  const hasOverlay = document.querySelector("dialog[open], :popover-open");
  return Boolean(event.defaultPrevented || hasModifier || hasOverlay || event.target.closest?.(selector));
}

/** Returns whether the center of `tile` is on screen and not covered by a toolbar. */
function isTileVisible(tile) {
  const { x, y, width, height } = tile.getBoundingClientRect();
  return tile.contains(document.elementFromPoint(x + width / 2, y + height / 2));
}

function findShortcutControl(tile, letter) {
  return tile.querySelector(`[aria-keyshortcuts="${letter.toUpperCase()}"]`);
}

/** Returns the link of the first tile whose top edge is not above the viewport. */
export function findFirstVisibleTile() {
  return [...document.querySelectorAll("[data-index] a")].find((link) => link.getBoundingClientRect().top >= 0);
}

/** Returns whether no control has the keyboard focus. */
export function isNothingFocused() {
  return document.activeElement.matches("body, main");
}

/** Focuses a visible tile when an arrow key is pressed and the focused control has no use for it. */
export function focusGridOnArrowKey(event) {
  if (!event.key?.startsWith("Arrow") || event.shiftKey || isReservedKeyEvent(event, ARROW_CONTROL_SELECTOR)) return;
  const currentLink = document.querySelector('[data-index] a[tabindex="0"]');
  const tile = currentLink && isTileVisible(currentLink) ? currentLink : findFirstVisibleTile();
  if (!tile) return;
  event.preventDefault();
  tile.focus();
}

/**
 * Makes a grid a single tab stop with arrow-key navigation. Each tile has `data-index`. A letter key clicks the current
 * tile's control with that `aria-keyshortcuts` value. A virtualized list passes `getItemCount()`, `getColumnCount()`
 * and `renderTiles()` in `grid`.
 */
export class RovingTabindex {
  currentIndex = 0;

  constructor(list, grid) {
    this.list = list;
    this.grid = grid ?? {
      getItemCount: () => list.children.length,
      getColumnCount: () => getComputedStyle(list).gridTemplateColumns.split(" ").length,
    };
    list.addEventListener("keydown", (event) => this.#handleKeyDown(event));
    list.addEventListener("focusin", (event) => {
      const tile = event.target.closest("[data-index]");
      if (!tile) return;
      this.currentIndex = Number(tile.dataset.index);
      this.syncTabindex();
    });
  }

  get #currentTile() {
    return this.list.querySelector(`[data-index="${this.currentIndex}"]`);
  }

  /** Puts only the current tile's controls in the tab order. Call it after the tiles change. */
  syncTabindex() {
    this.currentIndex = clampValue(this.currentIndex, 0, Math.max(this.grid.getItemCount() - 1, 0));
    const tile = this.#currentTile;
    for (const control of this.list.querySelectorAll("a, button")) {
      const tabIndex = tile?.contains(control) ? 0 : -1;
      if (control.tabIndex !== tabIndex) control.tabIndex = tabIndex;
    }
  }

  /** Focuses the tile at `index`, clamped to the valid range. */
  focusItem(index = this.currentIndex, { scroll: shouldScroll = true } = {}) {
    this.currentIndex = clampValue(index, 0, Math.max(this.grid.getItemCount() - 1, 0));
    this.grid.renderTiles?.();
    this.#currentTile?.querySelector("a").focus({ preventScroll: true });
    if (shouldScroll) this.#currentTile?.scrollIntoView({ block: "nearest" });
  }

  /** Focuses the tile under the mouse pointer, so that letter shortcuts apply to it. */
  enableHoverFocus() {
    this.list.addEventListener("pointermove", ({ pointerType, target }) => {
      const tile = target.closest("[data-index]");
      if (pointerType !== "mouse" || !tile || tile.contains(document.activeElement)) return;
      // A control that was clicked, other than a text field or a box, does not use the keyboard.
      const isKeyboardInUse = document.activeElement.matches(":focus-visible, [role=application], :popover-open *");
      if (isNothingFocused() || !isKeyboardInUse || this.list.contains(document.activeElement)) {
        this.focusItem(Number(tile.dataset.index), { scroll: false });
      }
    });
  }

  /** Applies letter shortcuts also while the focus is outside the grid, until `signal` aborts. */
  enableGlobalShortcuts(signal) {
    const handleKeyDown = (event) => {
      if (!/^[a-z]$/i.test(event.key) || event.repeat || event.composedPath().includes(this.list)) return;
      if (isReservedKeyEvent(event, TEXT_CONTROL_SELECTOR)) return;
      const candidates = [this.list.querySelector("[data-index]:hover"), this.#currentTile, ...this.list.children];
      const tile = candidates.find((candidate) => candidate && isTileVisible(candidate));
      const control = tile && findShortcutControl(tile, event.key);
      if (!control) return;
      this.focusItem(Number(tile.dataset.index), { scroll: false });
      control.click();
    };
    addEventListener("keydown", handleKeyDown, { signal });
  }

  /** Moves the focus for a navigation key, or clicks the control that has the letter as its shortcut. */
  #handleKeyDown(event) {
    if (event.altKey || event.ctrlKey || event.metaKey || !this.#currentTile) return;
    const columnCount = this.grid.getColumnCount();
    const pageItemCount = columnCount * Math.max(Math.floor(innerHeight / this.#currentTile.offsetHeight) - 1, 1);
    const keyOffsets = {
      ArrowLeft: -1,
      ArrowRight: 1,
      ArrowUp: -columnCount,
      ArrowDown: columnCount,
      PageUp: -pageItemCount,
      PageDown: pageItemCount,
    };
    const offset = { ...keyOffsets, Home: -Infinity, End: Infinity }[event.key];
    if (offset) {
      event.preventDefault();
      this.focusItem(this.currentIndex + offset);
    } else if (/^[a-z]$/i.test(event.key) && !event.repeat) {
      findShortcutControl(this.#currentTile, event.key)?.click();
    }
  }
}
