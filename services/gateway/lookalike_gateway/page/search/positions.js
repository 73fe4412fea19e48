// The scroll offset and focused result of each visited history entry. Browsers cannot restore them, because the
// results arrive after the navigation.

import { isNothingFocused } from "../ui/roving-tabindex.js";

const positionsByEntryId = new Map();

/** Returns the id of the current history entry, and assigns one on its first visit. */
function getEntryId() {
  if (!history.state?.entryId) history.replaceState({ ...history.state, entryId: Math.random() }, "");
  return history.state.entryId;
}

/** Returns the functions that save and restore the position in the grid of `rovingTabindex`, until `signal` aborts. */
export function trackPosition(rovingTabindex, signal) {
  let entryId = getEntryId();
  let pendingPosition = positionsByEntryId.get(entryId);

  function savePosition() {
    positionsByEntryId.set(entryId, pendingPosition ?? { scrollY, index: rovingTabindex.currentIndex });
  }

  signal.addEventListener("abort", savePosition);
  return {
    /** Saves the position of the previous history entry. Call it after each navigation within the view. */
    switchEntry() {
      savePosition();
      entryId = getEntryId();
    },
    /** Restores the position of the entry at which the view was created, once. Call it after results are rendered. */
    restorePosition() {
      if (!pendingPosition) return;
      scrollTo(0, pendingPosition.scrollY);
      if (pendingPosition.index && isNothingFocused())
        rovingTabindex.focusItem(pendingPosition.index, { scroll: false });
      pendingPosition = undefined;
    },
  };
}
