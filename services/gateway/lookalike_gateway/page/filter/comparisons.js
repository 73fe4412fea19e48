// Converts a form input `{field, comparison, text}` to a filter clause `[name, condition]`, and back.

import { isObject } from "../api/http.js";
import { formatValue } from "../ui/format.js";
import { listExactValues, parseNumbers, parsePeriods } from "./values.js";

const QUOTED_TEXT_PATTERN = /^["“](.*)["”]$/s;
const VALUE_HINTS = {
  number: "a number, such as 19.90",
  date: "a date, such as 2024-02-15, 2024-02 or 2024",
  any: "a number or a date, such as 19.90, 2024-02-15, 2024-02 or 2024",
  text: "a value",
};
const RANGE_OPERATORS = {
  "is at least": "gte",
  "is at most": "lte",
  "is more than": "gt",
  "is less than": "lt",
};
const DATE_OPERATORS = { "is on or after": "gte", "is on or before": "lte", "is after": "gt", "is before": "lt" };
const EXISTENCE_VALUES = { exists: true, "is missing": false };
const EQUALITY_COMPARISONS = ["is", "is not", "is one of"];

export const METADATA_COMPARISONS = [
  ...EQUALITY_COMPARISONS,
  ...Object.keys(RANGE_OPERATORS),
  ...Object.keys(EXISTENCE_VALUES),
];

/** The input has no single meaning for its field. The message says what to type instead. */
export class InvalidValueError extends Error {}

export function needsValue(comparison) {
  return !Object.hasOwn(EXISTENCE_VALUES, comparison);
}

/** Returns the range operator of `comparison`, or undefined. */
export function getRangeOperator(comparison) {
  return RANGE_OPERATORS[comparison] ?? DATE_OPERATORS[comparison];
}

/** Returns the input text that denotes exactly the string `value`, which is quoted if parsing would change it. */
export function quoteIfNeeded(value) {
  const isAmbiguous = parseNumbers(value).length > 1 || parsePeriods(value).length > 1;
  return !value || value !== value.trim() || QUOTED_TEXT_PATTERN.test(value) || isAmbiguous ? `"${value}"` : value;
}

/** Returns the `number` and the `period` that `text` denotes as a `valueType`. Throws if `text` is ambiguous. */
function parseValue(text, valueType, isRequired) {
  const numbers = ["number", "any"].includes(valueType) ? parseNumbers(text) : [];
  const periods = ["date", "any"].includes(valueType) ? parsePeriods(text) : [];
  const alternatives = numbers.length > 1 ? numbers.map(formatValue) : periods.map(({ first }) => first);
  if (alternatives.length > 1)
    throw new InvalidValueError(`“${text}” can mean ${alternatives.join(" or ")}. Type the one that you mean.`);
  if (!text) throw new InvalidValueError(`Type ${VALUE_HINTS[isRequired ? valueType : "text"]}.`);
  if (isRequired && !numbers.length && !periods.length)
    throw new InvalidValueError(`“${text}” is not ${VALUE_HINTS[valueType]}.`);
  return { number: numbers[0], period: periods[0] };
}

/** Splits a list at its commas, except within quotes, and within numbers if a space follows some other comma. */
function splitValueList(text) {
  const itemPattern = /,\s/.test(text) ? /(?:"[^"]*"|(?<=\d),(?=\d)|[^,])+/g : /(?:"[^"]*"|[^,])+/g;
  const items = (text.match(itemPattern) ?? []).map((item) => item.trim()).filter(Boolean);
  return items.length ? items : [""];
}

/** Returns the condition that a field has one of `values`. */
function createMembershipCondition(values) {
  const distinctValues = [...new Set(values)];
  return distinctValues.length > 1 ? { in: distinctValues } : distinctValues[0];
}

/** Returns the conditions of which a value that equals one of `texts` satisfies at least one. */
function listEqualityConditions(texts, valueType) {
  const [values, ranges] = [[], []];
  for (const text of texts) {
    const quotedText = QUOTED_TEXT_PATTERN.exec(text)?.[1];
    if (quotedText !== undefined) {
      values.push(quotedText);
      continue;
    }
    const { number, period } = parseValue(text, valueType, valueType === "number" || valueType === "date");
    if (period) ranges.push({ gte: period.first, lte: period.last });
    // Leading zeros mark a code, such as 007, unless the field holds numbers.
    if (number !== undefined && (valueType === "number" || !/^0\d/.test(text))) values.push(number);
    if (valueType !== "date" || texts.length > 1)
      values.push(...(valueType === "text" ? [text] : listExactValues(text)));
  }
  return values.length ? [createMembershipCondition(values), ...ranges] : ranges;
}

/** Returns the conditions of which a value within the bound `text` satisfies one. `2024` is a number and a year. */
function listBoundConditions(operator, text, valueType) {
  const { number, period } = parseValue(text, valueType, true);
  const day = operator === "gte" || operator === "lt" ? period?.first : period?.last;
  return [number, day].filter((bound) => bound !== undefined).map((bound) => ({ [operator]: bound }));
}

/**
 * Returns the clause for a form input. `valueType` is `number`, `date`, `text`, or `any`, for which the clause
 * matches every interpretation of `text`. Throws `InvalidValueError`.
 */
export function createClause({ field, comparison, text }, valueType) {
  if (!needsValue(comparison)) return [field, { exists: EXISTENCE_VALUES[comparison] }];
  const operator = getRangeOperator(comparison);
  const conditions = operator
    ? listBoundConditions(operator, text.trim(), valueType)
    : listEqualityConditions(comparison === "is one of" ? splitValueList(text) : [text.trim()], valueType);
  const isNegated = comparison === "is not";
  if (conditions.length === 1) return [field, isNegated ? { not: conditions[0] } : conditions[0]];
  const $or = conditions.map((condition) => ({ [field]: condition }));
  return isNegated ? ["$not", { $or }] : ["$or", $or];
}

/** Returns the clause that selects the images that a facet counts under `text`. */
export function createFacetClause(field, text) {
  return [field, field.startsWith("$") ? text : createMembershipCondition(listExactValues(text))];
}

function listScalars(value) {
  return Array.isArray(value) || isObject(value) ? Object.values(value).flatMap(listScalars) : [value];
}

/** Returns the texts from which `createClause` may have made a condition that starts with `firstCondition`. */
function listCandidateTexts(firstCondition) {
  const scalars = listScalars(firstCondition);
  const strings = scalars.filter((value) => typeof value === "string");
  const firstText = strings[0] ?? formatValue(scalars[0]) ?? "";
  const listText = strings.map((text) => (/^\S*,\D|, /.test(text) ? `"${text}"` : quoteIfNeeded(text))).join(", ");
  return [firstText.slice(0, 4), firstText.slice(0, 7), firstText, `"${firstText}"`, listText];
}

/**
 * Returns the form input whose clause is `clause`, or undefined if the form cannot express it. The URL holds only the
 * filter, so each candidate is verified by converting it. `getFieldOptions(field)` gives `{comparisons, valueType}`.
 */
export function findFormInput(clause, getFieldOptions) {
  const [name, condition] = clause;
  const firstOperand = name === "$or" ? condition?.[0] : name === "$not" ? condition?.$or?.[0] : undefined;
  const [field, firstCondition] = (isObject(firstOperand) && Object.entries(firstOperand)[0]) || clause;
  const fieldOptions = getFieldOptions(field);
  if (!fieldOptions) return undefined;
  const [expectedJson, texts] = [JSON.stringify(clause), listCandidateTexts(firstCondition)];
  const valueTypes = fieldOptions.valueType ? [fieldOptions.valueType] : ["any", "number", "date"];
  const producesClause = (input, valueType) => {
    try {
      return JSON.stringify(createClause(input, valueType)) === expectedJson;
    } catch (error) {
      if (error instanceof InvalidValueError) return false;
      throw error;
    }
  };
  return fieldOptions.comparisons
    .flatMap((comparison) => texts.map((text) => ({ field, comparison, text: needsValue(comparison) ? text : "" })))
    .find((input) => valueTypes.some((valueType) => producesClause(input, valueType)));
}
