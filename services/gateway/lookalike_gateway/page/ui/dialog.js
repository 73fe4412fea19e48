import { createButton, createIconButton } from "./controls.js";
import { createElement } from "./dom.js";
import { warnBeforeUnload } from "./unload.js";

/**
 * Opens and returns a modal dialog. When it closes, its `closeSignal` aborts and it leaves the DOM. While its
 * `hasUnsavedEdits()` returns true, the user must confirm closing it, in a dialog with the texts `discardPrompt`.
 */
export function openDialog(kind, title, ...content) {
  const abortController = new AbortController();
  const closeButton = createIconButton("close", "Close", () => dialog.requestClose());
  const heading = createElement("div.heading", createElement("h2", title), closeButton);
  const errorElement = createElement("p.error-message", { role: "alert" });
  const dialog = createElement(
    `dialog.${kind}`,
    { "aria-label": title, closedby: "any" },
    heading,
    errorElement,
    content,
  );

  async function confirmClose(event) {
    if (!dialog.hasUnsavedEdits()) return;
    event.preventDefault();
    if (await confirmAction(...dialog.discardPrompt)) dialog.close("discarded");
  }

  Object.assign(dialog, {
    closeSignal: abortController.signal,
    hasUnsavedEdits: () => false,
    discardPrompt: ["Discard your changes?", "What you typed has not been saved.", "Discard"],
  });
  // A browser lets a page cancel only the first of consecutive close requests, so the key is intercepted as well.
  const handleKey = (event) => event.key === "Escape" && listOpenDialogs().at(-1) === dialog && confirmClose(event);
  addEventListener("keydown", handleKey, { signal: dialog.closeSignal });
  dialog.addEventListener("cancel", (event) => event.target === dialog && event.cancelable && confirmClose(event));
  warnBeforeUnload(() => dialog.hasUnsavedEdits(), dialog.closeSignal);
  dialog.addEventListener("close", () => {
    abortController.abort();
    dialog.remove();
  });
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** Opens a dialog for `form`, which has unsaved edits while its values differ from the initial ones. */
export function openFormDialog(title, form) {
  const serializeForm = () => JSON.stringify([...new FormData(form)]);
  const initialValues = serializeForm();
  return Object.assign(openDialog("medium", title, form), { hasUnsavedEdits: () => serializeForm() !== initialValues });
}

/** Returns the open dialogs, topmost last. */
export function listOpenDialogs() {
  return [...document.querySelectorAll("dialog[open]")];
}

/** Closes all open dialogs, topmost first, without confirmation. */
export function closeDialogs() {
  for (const dialog of listOpenDialogs().reverse()) dialog.close();
}

/** Opens a confirmation dialog and resolves to whether the user confirmed. */
export function confirmAction(title, consequence, actionLabel) {
  const cancelButton = createButton("Cancel", () => dialog.close(), { autofocus: true });
  const confirmButton = createButton(actionLabel, () => dialog.close("confirmed"), { kind: "danger" });
  const dialog = openDialog(
    "small",
    title,
    createElement("p", consequence),
    createElement("div.row.end", cancelButton, confirmButton),
  );
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "confirmed")));
}

export function confirmDeletion(title, consequence) {
  return confirmAction(title, consequence, "Delete");
}
