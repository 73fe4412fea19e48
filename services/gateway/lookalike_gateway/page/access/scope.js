import { findCollection } from "../api/collections.js";
import { createCollectionField } from "../ui/collection-field.js";
import { confirmAction } from "../ui/dialog.js";

/** Returns the optional field `collection` of a key or a webhook. */
export function createScopeField() {
  const hint = "Leave it empty for all collections, including later ones.";
  return createCollectionField("Collection", hint, { name: "collection", required: false });
}

/** Resolves to true if `name` is empty or exists, or if the user confirms that it is not a typing error. */
export async function confirmScope(name) {
  if (!name || (await findCollection(name))) return true;
  return confirmAction(`There is no collection ${name}`, "This will apply once it is made.", "Use this name");
}
