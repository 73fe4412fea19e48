import { findCollection } from "../api/collections.js";
import { listWatches, putWatch } from "../api/watches.js";
import { parseJsonObject } from "../filter/conditions.js";
import { navigateTo } from "../route.js";
import { createCollectionField } from "../ui/collection-field.js";
import { createActionListener, createField, createNameField } from "../ui/controls.js";
import { confirmAction, openFormDialog } from "../ui/dialog.js";
import { createElement } from "../ui/dom.js";
import { formatCount } from "../ui/format.js";
import { createReviewRoute, formatDefinition } from "./summary.js";

/** Resolves to true if `collection` has no watch `name`, or if the user agrees to replace it. */
async function confirmReplacement(collection, name) {
  const watch = (await listWatches(collection)).find((candidate) => candidate.name === name);
  if (!watch) return true;
  const verdictCount = watch.counts.confirmed + watch.counts.rejected;
  const consequence = [
    `A watch with this name exists: ${formatDefinition(watch)}. Every image will be checked again.`,
    verdictCount > 0 &&
      ` Its ${formatCount(verdictCount, "verdict")} will be lost if the new watch has other references, or is of the other kind.`,
    watch.set_metadata && " The metadata that it has set will be taken back, unless the new watch sets the same.",
  ];
  return confirmAction(`Replace the watch ${name}?`, consequence, "Replace");
}

/**
 * Opens a form that saves a watch and navigates to its review. `content` follows the name field.
 * `prepareDefinition(form, signal)` runs after any replacement is confirmed. It resolves to the definition, or to
 * undefined to cancel.
 */
export function openWatchDialog(collection, { title, content, submitLabel = "Save", prepareDefinition }) {
  const progressLine = createElement("p.row.grow.muted", { hidden: true }, createElement("span.spinner"), "Saving…");

  async function submitForm(event) {
    const form = new FormData(event.target);
    const [name, patchText] = [form.get("name"), form.get("set_metadata").trim()];
    const patch = patchText ? parseJsonObject(patchText, "The metadata") : undefined;
    if (!(await confirmReplacement(collection, name))) return;
    progressLine.hidden = false;
    try {
      const definition = await prepareDefinition(form, dialog.closeSignal);
      if (!definition || !dialog.open) return;
      await putWatch(collection, name, { ...definition, set_metadata: patch });
    } finally {
      progressLine.hidden = true;
    }
    if (dialog.open) navigateTo(createReviewRoute(collection, name));
  }

  const patchField = createField(
    "Metadata to set on each match, as JSON",
    createElement("textarea", { name: "set_metadata", rows: 2, spellcheck: "false" }),
    'For example {"blocked": true}. Rejecting a match takes it back.',
  );
  const dialog = openFormDialog(
    title,
    createElement(
      "form.stack",
      { onsubmit: createActionListener(submitForm) },
      createNameField(),
      content,
      createElement("details", createElement("summary", "Options"), patchField),
      createElement("div.row.end", progressLine, createElement("button.primary", submitLabel)),
    ),
  );
}

/** Opens the form that creates a watch for copies of the images of a collection that the key can read. */
export function openCopyWatchDialog(collection) {
  const supportsCopies = ({ methods }) => methods.includes("copies");

  async function prepareDefinition(form, signal) {
    const name = form.get("reference_collection");
    const references = await findCollection(name, signal);
    if (!references) throw new Error(`There is no collection “${name}” that this key can read.`);
    if (!supportsCopies(references)) throw new Error(`${name} cannot be searched for copies. Choose another one.`);
    return { reference_collection: name };
  }

  const hint = `Every image that ${collection.name} has or gets is checked against its images, also those added later.`;
  openWatchDialog(collection, {
    title: "Watch for copies",
    content: createCollectionField("Collection of references", hint, { name: "reference_collection" }, supportsCopies),
    prepareDefinition,
  });
}
