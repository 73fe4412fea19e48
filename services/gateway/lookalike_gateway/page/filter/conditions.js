// Converts between API filters, their clauses `[name, condition]`, and display text.

import { isObject, parseJson } from "../api/http.js";
import { formatValue } from "../ui/format.js";
import { findFormInput, getRangeOperator, METADATA_COMPARISONS } from "./comparisons.js";
import { FILE_FIELDS } from "./file-fields.js";

const OPERATOR_LABELS = { gt: ">", gte: "≥", lt: "<", lte: "≤", prefix: "starts with" };
const BOUND_SIDES = new Map(Object.entries({ gt: "lower", gte: "lower", lt: "upper", lte: "upper" }));
const METADATA_FIELD = {
  comparisons: METADATA_COMPARISONS,
  placeholder: "acme",
  hint: "A date such as 2024-02-15, 2024-02 or 2024 means that whole day, month or year. Quotes keep text as typed.",
};

/** Returns the form options of `field`, or undefined if it is an operator. */
export function getFieldOptions(field) {
  return field.startsWith("$") ? FILE_FIELDS[field] : METADATA_FIELD;
}

/** Returns the `{field, comparison, text}` that produces `clause`, or undefined if the form cannot express it. */
export function getFormInput(clause) {
  return findFormInput(clause, getFieldOptions);
}

/** Parses `text` as a JSON object. `subject` names the input in error messages. */
export function parseJsonObject(text, subject) {
  let value;
  try {
    value = parseJson(text);
  } catch (error) {
    throw new Error(`${subject} is not valid JSON: ${error.message}.`);
  }
  if (!isObject(value)) throw new Error(`${subject} must be a JSON object, such as {"brand": "acme"}.`);
  return value;
}

export function parseFilter(text) {
  return text ? parseJsonObject(text, "The filter") : {};
}

/** Returns `filter` as JSON, or undefined if it is empty. */
export function serializeFilter(filter) {
  return Object.keys(filter).length ? JSON.stringify(filter) : undefined;
}

/** Returns whether two clauses are a lower and an upper bound of the same type on the same field. */
function formsRange([firstName, firstCondition], [secondName, secondCondition]) {
  if (firstName !== secondName || !isObject(firstCondition) || !isObject(secondCondition)) return false;
  const bounds = [firstCondition, secondCondition].map(Object.entries);
  if (bounds.some((entries) => entries.length !== 1 || !BOUND_SIDES.has(entries[0][0]))) return false;
  const [[firstOperator, firstValue], [secondOperator, secondValue]] = bounds.flat();
  return BOUND_SIDES.get(firstOperator) !== BOUND_SIDES.get(secondOperator) && typeof firstValue === typeof secondValue;
}

/** Returns the clauses that all hold in `filter`. A range gives one for each bound, unless it is one period. */
export function listClauses(filter) {
  return Object.entries(filter).flatMap((clause) => {
    const [name, condition] = clause;
    if (name === "$and" && Array.isArray(condition) && condition.length && condition.every(isObject))
      return condition.flatMap(listClauses);
    const parts = isObject(condition) ? Object.entries(condition).map(([key, value]) => [name, { [key]: value }]) : [];
    return parts.length === 2 && formsRange(...parts) && !getFormInput(clause) ? parts : [clause];
  });
}

/** Returns the filter in which all `clauses` hold. It uses `$and` only if two clauses have the same name. */
export function combineClauses(clauses) {
  const mergedClauses = [];
  for (const clause of new Map(clauses.map((clause) => [JSON.stringify(clause), clause])).values()) {
    // In one condition, both bounds apply to the same element of a list.
    const index = mergedClauses.findLastIndex((otherClause) => formsRange(otherClause, clause));
    if (index < 0) mergedClauses.push(clause);
    else mergedClauses[index] = [clause[0], { ...mergedClauses[index][1], ...clause[1] }];
  }
  const filter = Object.fromEntries(mergedClauses);
  if (Object.keys(filter).length === mergedClauses.length) return filter;
  return { $and: mergedClauses.map(([name, condition]) => ({ [name]: condition })) };
}

function formatOperator(name, value) {
  if (name === "exists") return value ? "exists" : "is missing";
  if (name === "in" && Array.isArray(value)) return `is ${[...new Set(value.map(formatValue))].join(" or ")}`;
  if (name !== "not") return `${OPERATOR_LABELS[name] ?? name} ${formatValue(value)}`;
  const innerText = formatCondition(value);
  return innerText.startsWith("is ") ? innerText.replace("is ", "is not ") : `not ${innerText}`;
}

function formatCondition(condition) {
  if (!isObject(condition)) return `is ${formatValue(condition)}`;
  return Object.entries(condition)
    .map(([name, value]) => formatOperator(name, value))
    .join(" and ");
}

/** Returns the display text for all conditions of `filter`. */
export function formatFilter(filter) {
  return listClauses(filter).map(formatClause).join(", ");
}

export function formatFieldName(field) {
  if (field === "$id") return "id";
  return Object.hasOwn(FILE_FIELDS, field) ? FILE_FIELDS[field].label.toLowerCase() : field;
}

/** Returns the display text for `clause`, with its value as it was typed. */
export function formatClause(clause) {
  const input = getFormInput(clause);
  if (input) {
    const comparisonText = OPERATOR_LABELS[getRangeOperator(input.comparison)] ?? input.comparison;
    return `${formatFieldName(input.field)} ${comparisonText} ${input.text}`.trimEnd();
  }
  const [name, condition] = clause;
  if (name === "$not" && isObject(condition)) return `not (${formatFilter(condition)})`;
  if (name === "$or" && Array.isArray(condition) && condition.every(isObject))
    return condition.map((filter) => `(${formatFilter(filter)})`).join(" or ");
  return `${formatFieldName(name)} ${formatCondition(condition)}`;
}

/** Returns `[field, value]` for each leaf of `metadata`. Nested keys are joined by dots, as in filters. */
export function flattenMetadata(metadata, prefix = "") {
  return Object.entries(metadata).flatMap(([name, value]) =>
    isObject(value) && Object.keys(value).length
      ? flattenMetadata(value, `${prefix}${name}.`)
      : [[prefix + name, value]],
  );
}
