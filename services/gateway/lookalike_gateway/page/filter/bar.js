import { readRoute, updateRoute } from "../route.js";
import { createActionListener, createButton, createField, createIconButton, showError } from "../ui/controls.js";
import { openDialog } from "../ui/dialog.js";
import { createElement, replaceChildren } from "../ui/dom.js";
import { createConditionForm } from "./condition-form.js";
import { combineClauses, formatClause, getFormInput, listClauses, parseFilter, serializeFilter } from "./conditions.js";

/** `{filterText, reopenDialog}` for the filter that the dialog applied last, until the route changes again. */
let lastSubmission;

/** Returns the route's filter, or `{}` if it is malformed, so that it can be replaced. */
function getCurrentFilter() {
  try {
    return parseFilter(readRoute().filter);
  } catch {
    return {};
  }
}

export function getCurrentClauses() {
  return listClauses(getCurrentFilter());
}

/** Sets the route's filter to the conjunction of `clauses`. */
export function applyClauses(clauses) {
  updateRoute({ filter: serializeFilter(combineClauses(clauses)) });
}

function isIdPrefixClause([name, condition]) {
  return name === "$id" && typeof condition?.prefix === "string";
}

/**
 * Opens the filter editor, with suggestions from the metadata of `images`. It adds a condition, or replaces the clause
 * at `clauseIndex`. `draft` holds the form's `values` or the `json` text of an earlier submission.
 */
function openFilterDialog(images, clauseIndex, draft = {}) {
  const clauses = getCurrentClauses();
  const prefixClause = clauses.find(isIdPrefixClause);
  const editedInput = clauses[clauseIndex] && getFormInput(clauses[clauseIndex]);
  const needsJson = Boolean(clauses[clauseIndex]) && !editedInput && clauses[clauseIndex] !== prefixClause;

  function submitFilter(filter, submittedDraft) {
    dialog.close();
    const filterText = serializeFilter(filter);
    if (filterText === readRoute().filter) return;
    updateRoute({ filter: filterText });
    lastSubmission = { filterText, reopenDialog: () => openFilterDialog(images, clauseIndex, submittedDraft) };
  }

  function submitCondition(clause, values) {
    const nextClauses = editedInput ? clauses.with(clauseIndex, clause) : [...clauses, clause];
    const nextPrefixClause = values.prefix && ["$id", { prefix: values.prefix }];
    nextClauses[prefixClause ? clauses.indexOf(prefixClause) : nextClauses.length] = nextPrefixClause;
    submitFilter(combineClauses(nextClauses.filter(Boolean)), { values });
  }

  const textarea = createElement(
    "textarea",
    { rows: 6, spellcheck: "false" },
    draft.json ?? JSON.stringify(getCurrentFilter(), null, 2),
  );
  const submitJson = () => submitFilter(parseFilter(textarea.value.trim()), { json: textarea.value });
  const jsonForm = createElement(
    "form.stack",
    { onsubmit: createActionListener(submitJson) },
    createField("The whole filter", textarea),
    createElement("div.row.end", createElement("button.plain", "Use this JSON")),
  );
  const isJsonOpen = needsJson || "json" in draft;
  const dialog = openDialog(
    "medium",
    "Filter",
    createConditionForm(draft.values ?? { ...editedInput, prefix: prefixClause?.[1].prefix }, images, submitCondition),
    createElement("details", { open: isJsonOpen }, createElement("summary", "Edit as JSON"), jsonForm),
  );
  if (isJsonOpen) textarea.focus({ preventScroll: true });
}

/** If the server refused the filter that the dialog just applied, restores the route and reopens the dialog. */
function handleRefusedFilter({ detail: error }) {
  if (!lastSubmission || lastSubmission.filterText !== readRoute().filter) return;
  const { reopenDialog } = lastSubmission;
  lastSubmission = undefined;
  const showRefusal = () => {
    reopenDialog();
    showError(error);
  };
  addEventListener("popstate", showRefusal, { once: true });
  history.back();
}

addEventListener("filterrefused", handleRefusedFilter);
addEventListener("popstate", () => {
  lastSubmission = undefined;
});

/** Returns the Filter button and one chip per condition. `getImages()` supplies the suggestions. */
export function createFilterBar(getImages) {
  const filterButton = createButton("Filter", () => openFilterDialog(getImages()), { iconName: "filter" });
  const chips = createElement("div.chips");

  function createChip(clause, index, clauses) {
    const conditionText = formatClause(clause);
    const removeCondition = () => {
      applyClauses(clauses.toSpliced(index, 1));
      filterButton.focus();
    };
    return createElement(
      "span.chip",
      { title: conditionText },
      createButton(conditionText, () => openFilterDialog(getImages(), index), {
        kind: "chip-text",
        "aria-label": `Edit the filter ${conditionText}`,
      }),
      createIconButton("close", `Remove the filter ${conditionText}`, removeCondition),
    );
  }

  return {
    element: createElement("div.row.filters", filterButton, chips),
    applyRoute: () => replaceChildren(chips, getCurrentClauses().map(createChip)),
  };
}

export function createRemoveFilterButton() {
  return createButton("Remove the filter", () => applyClauses([]));
}
