import { isObject } from "../api/http.js";
import { hasRole } from "../api/session.js";
import { flattenMetadata, parseJsonObject } from "../filter/conditions.js";
import { createActionListener, createButton, createField, showToast } from "../ui/controls.js";
import { confirmAction } from "../ui/dialog.js";
import { createElement, replaceChildren } from "../ui/dom.js";
import { formatValue } from "../ui/format.js";

/** The `{baseMetadata, text}` of each editor that a navigation closed with unsaved edits, by collection and image id. */
const drafts = new Map();

/** Returns the JSON merge patch from `original` to `edited`. It omits unchanged keys, preserving concurrent edits. */
export function createMergePatch(original, edited) {
  const removedKeys = Object.keys(original).filter((name) => !Object.hasOwn(edited, name));
  const changedEntries = Object.entries(edited).filter(
    ([name, value]) => JSON.stringify(value) !== JSON.stringify(original[name]),
  );
  const diffValue = (name, value) =>
    isObject(value) && isObject(original[name]) ? createMergePatch(original[name], value) : value;
  return Object.fromEntries([
    ...removedKeys.map((name) => [name, null]),
    ...changedEntries.map(([name, value]) => [name, diffValue(name, value)]),
  ]);
}

/** Returns a `<dl>` of the `[name, value]` `pairs` whose value is not null or undefined. */
export function createDefinitionList(pairs) {
  return createElement(
    "dl.properties",
    pairs
      .filter(([, value]) => value != null)
      .map(([name, value]) => [createElement("dt", name), createElement("dd", value)]),
  );
}

/** Returns the fields of `patch` to which another writer has given a different value since `baseMetadata` was read. */
function listOverwrittenFields(patch, baseMetadata, currentMetadata) {
  const concurrentChanges = flattenMetadata(createMergePatch(baseMetadata, currentMetadata));
  const isOverlap = (field, otherField) =>
    `${field}.`.startsWith(`${otherField}.`) || otherField.startsWith(`${field}.`);
  const isOverwrite = ([field, value]) =>
    concurrentChanges.some(
      ([otherField, otherValue]) =>
        isOverlap(field, otherField) && JSON.stringify(value) !== JSON.stringify(otherValue),
    );
  return flattenMetadata(patch)
    .filter(isOverwrite)
    .map(([field]) => field);
}

/**
 * Returns `{element, update(metadata)}` for the section of `dialog` that shows the metadata of `image` and edits it as
 * JSON. An update does not affect an open editor.
 */
export function createMetadataSection(collection, image, dialog) {
  const element = createElement("section.stack");
  const draftKey = `${collection.name}/${image.id}`;
  const formatMetadata = (value) => JSON.stringify(value, null, 2);
  let { metadata } = image;
  let editor;

  function renderMetadata() {
    const pairs = flattenMetadata(metadata).map(([name, value]) => [name, formatValue(value)]);
    const editButton =
      hasRole("write") &&
      createButton("Edit", () => openEditor(), { kind: "borderless.align-end", "aria-label": "Edit the metadata" });
    replaceChildren(
      element,
      createElement("div.row", createElement("h3", "Metadata"), editButton),
      pairs.length
        ? createDefinitionList(pairs)
        : createElement("p.muted", "None. Metadata is what filters search by."),
    );
  }

  function closeEditor() {
    editor = undefined;
    renderMetadata();
    element.querySelector("button").focus();
  }

  async function saveMetadata({ textarea, baseMetadata }) {
    const patch = createMergePatch(baseMetadata, parseJsonObject(textarea.value.trim() || "{}", "The metadata"));
    const fields = listOverwrittenFields(patch, baseMetadata, (await collection.getImage(image.id)).metadata);
    const consequence = `Someone else has changed ${fields.join(", ")} since you started editing.`;
    if (fields.length && !(await confirmAction("Overwrite their change?", consequence, "Overwrite"))) return;
    ({ metadata } = await collection.patchMetadata(image.id, patch));
    closeEditor();
  }

  function openEditor({ baseMetadata = metadata, text = formatMetadata(metadata) } = {}) {
    const textarea = createElement("textarea", { rows: 8, spellcheck: "false" }, text);
    const errorElement = createElement("p.error-message", { role: "alert" });
    const showSaveError = (error) => {
      errorElement.textContent = error.message;
      errorElement.scrollIntoView({ block: "center" });
    };
    editor = { textarea, baseMetadata };
    replaceChildren(
      element,
      createElement(
        "form.stack",
        { onsubmit: createActionListener(() => saveMetadata(editor).catch(showSaveError)) },
        createField("Metadata, as JSON", textarea, 'For example {"brand": "acme", "price": 79}'),
        errorElement,
        createElement("div.row.end", createButton("Cancel", closeEditor), createElement("button.primary", "Save")),
      ),
    );
    textarea.focus();
  }

  function update(currentMetadata) {
    const hasChanged = formatMetadata(currentMetadata) !== formatMetadata(metadata);
    metadata = currentMetadata;
    if (hasChanged && !editor) renderMetadata();
  }

  function saveDraft() {
    if (!dialog.hasUnsavedEdits() || dialog.returnValue === "discarded") return;
    drafts.set(draftKey, { baseMetadata: editor.baseMetadata, text: editor.textarea.value });
    showToast(`Your changes to “${image.id}” are not saved. Open its details to go on editing.`);
  }

  dialog.hasUnsavedEdits = () => Boolean(editor) && editor.textarea.value !== formatMetadata(editor.baseMetadata);
  dialog.closeSignal.addEventListener("abort", saveDraft);
  if (drafts.has(draftKey)) openEditor(drafts.get(draftKey));
  else renderMetadata();
  drafts.delete(draftKey);
  return { element, update };
}
