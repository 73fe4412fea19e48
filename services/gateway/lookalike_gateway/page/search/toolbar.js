import { canUndo, readRoute, undoRouteUpdate } from "../route.js";
import { createButton, createMenu, showToast } from "../ui/controls.js";
import { createElement, isTextInputEvent } from "../ui/dom.js";
import { downloadFile } from "../ui/download.js";
import { createIcon } from "../ui/icons.js";
import { canSaveSearch, openSaveDialog } from "../watches/save-search.js";
import { serializeCsv, serializeJson } from "./export.js";

/** Copies the page URL to the clipboard and shows a toast. */
async function copyLink() {
  // The Clipboard API is available only on HTTPS and localhost.
  if (!navigator.clipboard) return showToast("This search is in the address bar. Copy it from there.");
  await navigator.clipboard.writeText(location.href);
  showToast(
    readRoute().file
      ? "Link copied. It cannot carry your picture, so send the file too: the page asks for it."
      : "Link copied. It holds the whole search, and no key.",
  );
}

/** Reverts the last route update on U, Ctrl+Z or Cmd+Z. */
function handleUndoShortcut(event) {
  const hasModifier = event.ctrlKey || event.metaKey;
  if (isTextInputEvent(event) || event.shiftKey || event.altKey || event.key !== (hasModifier ? "z" : "u")) return;
  event.preventDefault();
  undoRouteUpdate();
}

/**
 * Returns the undo, link, export and watch controls. `getCurrentSearch()` returns the rendered
 * `{query, matches, skippedIds}`, and `waitForSearch()` resolves to it once no search is pending.
 */
export function createSearchToolbar(collection, example, { getCurrentSearch, waitForSearch }, signal) {
  const undoButton = createButton("Undo", undoRouteUpdate, {
    iconName: "undo",
    kind: "plain.collapsible",
    title: "Undo (U)",
    "aria-keyshortcuts": "U Control+Z",
  });
  const createExportAction = (extension, serialize) => async () => {
    const search = await waitForSearch();
    if (!search.matches.length) throw new Error("Nothing was exported, because the search has no results.");
    downloadFile(`${collection.name}-results.${extension}`, serialize(search));
  };
  const exportButton = createElement("button.plain", createIcon("download"), createElement("span", "Export"));
  const exportMenu = createMenu(
    exportButton,
    createButton(
      "CSV, for a spreadsheet",
      createExportAction("csv", ({ matches }) => serializeCsv(matches)),
      { kind: "borderless" },
    ),
    createButton(
      "JSON",
      createExportAction("json", ({ query, matches }) => serializeJson(query, matches)),
      { kind: "borderless" },
    ),
  );
  const saveSearch = async () => openSaveDialog(collection, example, (await waitForSearch()).skippedIds);
  const watchButton = createButton("Save as a watch", saveSearch, { iconName: "eye" });
  addEventListener("keydown", handleUndoShortcut, { signal });

  function updateButtons() {
    // `disabled` would remove the keyboard focus after the last undo.
    undoButton.ariaDisabled = !canUndo();
    exportButton.disabled = !getCurrentSearch().matches.length;
    watchButton.hidden = !canSaveSearch(readRoute());
    watchButton.disabled = !getCurrentSearch().query;
  }

  return {
    element: createElement(
      "div.row.align-end",
      undoButton,
      createButton("Copy link", copyLink, { iconName: "link", kind: "plain.collapsible", title: "Copy link" }),
      exportMenu,
      watchButton,
    ),
    applyRoute: updateButtons,
  };
}
