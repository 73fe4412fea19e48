import { applyClauses, getCurrentClauses } from "../filter/bar.js";
import { createFacetClause } from "../filter/comparisons.js";
import { sampleFields } from "../filter/condition-form.js";
import { formatFieldName } from "../filter/conditions.js";
import { FORMAT_LABELS } from "../filter/file-fields.js";
import { canUseField } from "../filter/visibility.js";
import { readRoute, replaceRoute } from "../route.js";
import { createElement, reconcileChildren } from "../ui/dom.js";
import { formatCount, formatNumber } from "../ui/format.js";

const FILE_FACET_FIELDS = ["$format", "$camera"];
const MAX_FIELD_COUNT = 30;
const MAX_FIELD_NAME_LENGTH = 200;
const MAX_VALUE_COUNT = 50;
/** Equals `FACET_DEPTH` of the query service. */
const COUNTED_RESULT_COUNT = 1000;

/** Returns the fields that `matches` have, sorted by name. If there are too many, the rarest are omitted. */
function listFacetFields(matches) {
  const samplesByField = Map.groupBy(sampleFields(matches), ([field]) => field);
  const metadataFields = [...samplesByField.keys()]
    .filter((field) => field && field.length <= MAX_FIELD_NAME_LENGTH && !field.startsWith("$"))
    .sort((first, second) => samplesByField.get(second).length - samplesByField.get(first).length)
    .slice(0, MAX_FIELD_COUNT);
  return [...metadataFields.sort(), ...FILE_FACET_FIELDS.filter(canUseField)];
}

/** Returns the index of `clause` in the route's filter, or -1. */
function findClauseIndex(clause) {
  return getCurrentClauses().findIndex((otherClause) => JSON.stringify(otherClause) === JSON.stringify(clause));
}

/** Adds `clause` to the route's filter, or removes it if it is there. */
function toggleClause(clause) {
  const [clauses, index] = [getCurrentClauses(), findClauseIndex(clause)];
  applyClauses(index < 0 ? [...clauses, clause] : clauses.toSpliced(index, 1));
}

/** Returns a function that renders one button per key in `list`. Buttons are reused, so that they keep the focus. */
function createButtonRenderer(list) {
  let buttons = new Map();
  return (keys, updateButton) => {
    buttons = new Map(keys.map((key) => [key, buttons.get(key) ?? createElement("button", { type: "button" })]));
    for (const [key, button] of buttons) updateButton(button, key);
    reconcileChildren(list, [...buttons.values()]);
  };
}

/**
 * Returns the row of the results' fields, and the row of values of the route's `facet`. Counting makes the server rank
 * `COUNTED_RESULT_COUNT` results, so only the selected field is requested.
 */
export function createFacetsPanel(collection) {
  const fieldList = createElement("div.facet-list", { role: "group", "aria-label": "Narrow by" });
  const valueList = createElement("div.facet-list", { role: "group" });
  const note = createElement("small");
  const element = createElement(
    "div.facets",
    { hidden: true },
    createElement("div.row.nowrap", createElement("span.muted", { "aria-hidden": "true" }, "Narrow by"), fieldList),
    valueList,
    note,
  );
  const [renderFieldButtons, renderValueButtons] = [fieldList, valueList].map(createButtonRenderer);

  function renderValues(field, counts) {
    // Objects order integer keys by value, so the server's order is lost.
    const values = Object.keys(counts).sort((first, second) => counts[second] - counts[first]);
    valueList.ariaLabel = `Values of ${formatFieldName(field)}`;
    renderValueButtons(values.slice(0, MAX_VALUE_COUNT), (button, value) => {
      const clause = createFacetClause(field, value);
      const label = (field === "$format" && FORMAT_LABELS[value]) || (value.trim() ? value : `"${value}"`);
      const countElement = createElement("small", formatNumber(counts[value]));
      button.replaceChildren(createElement("bdi.truncate", label), " ", countElement);
      button.title = button.ariaLabel = `${label}, ${formatCount(counts[value], "result")}`;
      button.ariaPressed = findClauseIndex(clause) >= 0;
      button.onclick = () => toggleClause(clause);
    });
    const omittedCount = values.length - MAX_VALUE_COUNT;
    const isPartial = values.length > 0 && collection.counts.ready > COUNTED_RESULT_COUNT;
    const sentences = [
      !values.length && `No result has a value for ${formatFieldName(field)}.`,
      isPartial && `Counted among the first ${formatNumber(COUNTED_RESULT_COUNT)} results.`,
      omittedCount > 0 && `${formatCount(omittedCount, "rarer value")} not shown: use Filter.`,
    ];
    note.textContent = sentences.filter(Boolean).join(" ");
  }

  /** Renders the fields of `matches`, and the response's `facets` for `selectedField`, which may be undefined. */
  function renderFacets(matches, selectedField, facets) {
    const fields = [...new Set([...listFacetFields(matches), selectedField].filter(Boolean))];
    element.hidden = !selectedField && !(matches.length && fields.length);
    renderFieldButtons(fields, (button, field) => {
      button.replaceChildren(createElement("bdi.truncate", formatFieldName(field)));
      button.ariaExpanded = field === selectedField;
      button.onclick = () => replaceRoute({ facet: field === readRoute().facet ? undefined : field });
    });
    valueList.hidden = note.hidden = !facets;
    if (facets) renderValues(selectedField, facets[selectedField]);
  }

  return { element, renderFacets };
}
