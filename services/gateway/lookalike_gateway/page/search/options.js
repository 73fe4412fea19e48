import { sampleFields, setSuggestions } from "../filter/condition-form.js";
import { updateRoute } from "../route.js";
import { createChoice, createField } from "../ui/controls.js";
import { createElement, replaceChildren } from "../ui/dom.js";
import { METHODS } from "./query.js";

/** Removes the focus from a radio button that a pointer selected, so that arrow keys move through the results. */
function blurClickedRadio({ target }) {
  if (target.matches("input:not(:focus-visible)")) target.blur();
}

/** Returns the form for `method`, `group_by` and `min_score`. Each input is named after its route field. */
export function createOptionsPanel(collection, getMatches) {
  const methodList = createElement("fieldset.methods", { "aria-label": "Find", onclick: blurClickedRadio });
  let renderedMethods;
  const fieldList = createElement("datalist", { id: "group-fields" });
  const onfocus = () =>
    setSuggestions(
      fieldList,
      sampleFields(getMatches()).map(([name]) => name),
    );
  const advancedOptions = createElement(
    "details",
    createElement("summary", "More options"),
    createElement(
      "div.stack",
      createField(
        "One result for each",
        createElement("input", { name: "group_by", list: fieldList.id, autocomplete: "off", onfocus }),
        "A metadata field, such as a product's number.",
      ),
      createField("Least score", createElement("input", { name: "min_score", type: "number", step: "any" })),
      fieldList,
    ),
  );
  const element = createElement(
    "form.stack",
    {
      onchange: ({ target }) => updateRoute({ [target.name]: target.value }),
      onsubmit: (event) => event.preventDefault(),
    },
    methodList,
    advancedOptions,
  );

  /** Renders the collection's methods that apply to `text`. An unchanged list is kept, so that it keeps the focus. */
  function renderMethods(text) {
    const methods = Object.keys(METHODS).filter(
      (name) => collection.methods.includes(name) && (!text || METHODS[name].acceptsText),
    );
    if (methods.join() === renderedMethods) return;
    renderedMethods = methods.join();
    methodList.hidden = !methods.length;
    replaceChildren(
      methodList,
      createElement("legend", "Find"),
      methods.map((name) => createChoice("radio", "method", name, METHODS[name].label, METHODS[name].hint)),
    );
  }

  function applyRoute({ method = collection.methods[0], text, group_by = "", min_score = "" }) {
    renderMethods(text);
    for (const [name, value] of Object.entries({ group_by, min_score })) element.elements[name].value = value;
    for (const radio of element.querySelectorAll("[type=radio]")) radio.checked = radio.value === method;
    advancedOptions.open ||= Boolean(group_by || min_score);
  }

  return { element, applyRoute };
}
