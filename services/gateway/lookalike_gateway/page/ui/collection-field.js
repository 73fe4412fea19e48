import { listCollections } from "../api/collections.js";
import { createNameField } from "./controls.js";
import { createElement, replaceChildren } from "./dom.js";
import { formatCount } from "./format.js";

const MAX_SUGGESTIONS = 20;

/** Returns a name field that suggests the collections whose names start with its text and that pass `isEligible`. */
export function createCollectionField(label, hint, attributes, isEligible = () => true) {
  const datalist = createElement("datalist", { id: "collection-names" });
  const field = createNameField(label, hint, { autofocus: false, list: datalist.id, ...attributes });
  const input = field.querySelector("input");

  async function loadSuggestions() {
    const prefix = input.value;
    const { collections } = await listCollections({ limit: MAX_SUGGESTIONS, prefix });
    const createOption = ({ name, counts }) =>
      createElement("option", { value: name, label: `${name} (${formatCount(counts.ready, "image")})` });
    if (input.value === prefix) replaceChildren(datalist, collections.filter(isEligible).map(createOption));
  }

  // Errors are ignored, because a name can be typed without suggestions.
  for (const type of ["focus", "input"]) input.addEventListener(type, () => loadSuggestions().catch(() => {}));
  return createElement("div", field, datalist);
}
