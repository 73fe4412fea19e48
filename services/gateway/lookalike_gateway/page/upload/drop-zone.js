import { hasRole } from "../api/session.js";
import { isSearchFieldFocused } from "../search/field.js";
import { searchByFile } from "../search/files.js";
import { showError } from "../ui/controls.js";
import { closeDialogs, listOpenDialogs } from "../ui/dialog.js";
import { createElement, isTextInputEvent } from "../ui/dom.js";
import { createIcon } from "../ui/icons.js";
import { readDroppedEntries } from "./entries.js";
import { addEntries } from "./panel.js";

const ARCHIVE_TYPE_PATTERN = /zip|tar/;

/** Searches by the file in `dataTransfer`. Throws unless it holds exactly one regular file. */
async function searchByDroppedFile(dataTransfer) {
  if (dataTransfer.files.length !== 1 || dataTransfer.items[0].webkitGetAsEntry()?.isDirectory) {
    throw new Error("A search takes one picture. Drop a single file.");
  }
  await searchByFile(dataTransfer.files[0]);
}

/** Returns a drop target that passes the dropped `DataTransfer` to `action`. */
function createDropZone(iconName, title, helpText, action) {
  const element = createElement(
    "div.drop-zone",
    createIcon(iconName),
    createElement("h2", title),
    createElement("p", helpText),
  );
  element.addEventListener("dragenter", () => element.classList.add("drag-over"));
  element.addEventListener("dragleave", () => element.classList.remove("drag-over"));
  element.addEventListener("drop", (event) => action(event.dataTransfer).catch(showError));
  return element;
}

/** Returns the search and upload zones that apply to `dataTransfer`. A single image can use either. */
function createDropZones(collection, dataTransfer) {
  const files = [...dataTransfer.items].filter((item) => item.kind === "file");
  const uploadDroppedFiles = async (dropData) => addEntries(collection, await readDroppedEntries(dropData));
  const isUploadOnly = files.length > 1 || ARCHIVE_TYPE_PATTERN.test(files[0]?.type) || !collection.info.counts.ready;
  return [
    !(isUploadOnly && hasRole("write")) &&
      createDropZone("search", "Search by this picture", "It is not added to the collection.", searchByDroppedFile),
    hasRole("write") &&
      createDropZone(
        "upload",
        `Add to ${collection.name}`,
        "Pictures, folders, and zip or tar archives.",
        uploadDroppedFiles,
      ),
  ];
}

/** Handles dropped files (search or upload) and pasted files (search) until `signal` aborts. */
export function registerDropHandlers(collection, signal) {
  let overlay;
  const removeOverlay = () => overlay?.remove();

  function showOverlay({ dataTransfer }) {
    if (overlay?.isConnected || !dataTransfer.types.includes("Files")) return;
    if (listOpenDialogs().some((dialog) => dialog.hasUnsavedEdits())) return;
    closeDialogs();
    const ondragleave = (event) => overlay.contains(event.relatedTarget) || removeOverlay();
    overlay = createElement(
      "div.drop-overlay",
      { ondragleave, onpointermove: removeOverlay },
      createDropZones(collection, dataTransfer),
    );
    document.body.append(overlay);
  }

  function handlePaste(event) {
    const [file] = event.clipboardData.files;
    const isImageForField = isSearchFieldFocused() && !event.clipboardData.types.includes("text/plain");
    if (file && (isImageForField || !isTextInputEvent(event))) searchByFile(file).catch(showError);
  }

  addEventListener("dragenter", showOverlay, { signal });
  addEventListener("drop", removeOverlay, { signal });
  addEventListener("paste", handlePaste, { signal });
  signal.addEventListener("abort", removeOverlay);
}
