// Parses the numbers and dates that users type, in the common national notations.

import { parseJson } from "../api/http.js";

const JSON_SCALAR_PATTERN = /^(-?(0|[1-9]\d*)(\.\d+)?(e[+-]?\d\d?)?|true|false)$/;
const TIMESTAMP_PATTERN = /^(\d{4}-\d\d-\d\d)[T ](([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?(Z|[+-][01]\d:[0-5]\d)?)$/;
const ISO_DATE_PREFIX_PATTERN = /^\d{4}-\d\d-\d\d([T ]\d\d:|$)/;
/** Each captures the sign, the integer part with its group separators, and the fraction. */
const NUMBER_PATTERNS = [
  /^([+-]?)(\d*)(?:[.,](\d+))?$/,
  /^([+-]?)(\d{1,3}(?:[\s']\d{3})+)(?:[.,](\d+))?$/,
  /^([+-]?)(\d{1,3}(?:,\d{3})+)(?:\.(\d+))?$/,
  /^([+-]?)(\d{1,3}(?:\.\d{3})+)(?:,(\d+))?$/,
];
const DATE_PATTERNS = [
  /^(?<year>\d{4})(?:[-/](?<month>\d\d?))?$/,
  /^(?<year>\d{4})[-/.](?<month>\d\d?)[-/.](?<day>\d\d?)$/,
  /^(?<month>\d\d?)\/(?<year>\d{4})$/,
  /^(?<day>\d\d?)[-/.](?<month>\d\d?)[-/.](?<year>\d{4})$/,
  /^(?<month>\d\d?)[-/](?<day>\d\d?)[-/](?<year>\d{4})$/,
];

/** Returns the values whose text in a facet or a suggestion is `text`: `42` is a number or a string. */
export function listExactValues(text) {
  return JSON_SCALAR_PATTERN.test(text) ? [parseJson(text), text] : [text];
}

/** Returns the numbers that `text` can denote. `1,000` has two, because its comma may be a decimal separator. */
export function parseNumbers(text) {
  const numberTexts = NUMBER_PATTERNS.flatMap((pattern) => {
    const [, sign, integerPart, fraction] = pattern.exec(text) ?? [];
    if (!integerPart && !fraction) return [];
    const digits = BigInt(integerPart.replace(/\D/g, ""));
    return [`${sign.replace("+", "")}${digits}${fraction ? `.${fraction}` : ""}`];
  });
  // One dot is always a decimal point, and a number that starts with 0 has no group separator.
  return numberTexts.slice(0, /^[+-]?(0|\d+\.\d+$)/.test(text) ? 1 : undefined).map(parseJson);
}

/** Returns `{first, last}`, the ISO 8601 days that bound a day, month or year, or undefined if it does not exist. */
function createPeriod({ year, month, day }) {
  const formatDay = (...parts) => parts.map((part) => String(part).padStart(2, "0")).join("-");
  const lastMonth = Number(month ?? 12);
  const dayCount = new Date(Date.UTC(year, lastMonth, 0)).getUTCDate();
  const lastDay = Number(day ?? dayCount);
  if (year < 1000 || lastMonth < 1 || lastMonth > 12 || lastDay < 1 || lastDay > dayCount) return undefined;
  return { first: formatDay(year, month ?? 1, day ?? 1), last: formatDay(year, lastMonth, lastDay) };
}

/** Returns the periods `{first, last}` that `text` can denote. `03/04/2024` has two. */
export function parsePeriods(text) {
  const [, date, time] = TIMESTAMP_PATTERN.exec(text) ?? [];
  if (date) return parsePeriods(date).map(() => ({ first: `${date}T${time}`, last: `${date}T${time}` }));
  const periods = DATE_PATTERNS.map((pattern) => pattern.exec(text))
    .map((match) => match && createPeriod(match.groups))
    .filter(Boolean);
  return [...new Map(periods.map((period) => [period.first, period])).values()];
}

/** Returns `number` or `date` if all `values` of a field have that type, and otherwise `any`. */
export function inferValueType(values) {
  const presentValues = values.filter((value) => value !== null);
  const holdsForAll = (predicate) => presentValues.length > 0 && presentValues.every(predicate);
  if (holdsForAll((value) => typeof value === "number" || JSON.isRawJSON(value))) return "number";
  return holdsForAll((value) => typeof value === "string" && ISO_DATE_PREFIX_PATTERN.test(value)) ? "date" : "any";
}
