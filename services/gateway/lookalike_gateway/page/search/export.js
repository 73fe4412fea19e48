import { flattenMetadata } from "../filter/conditions.js";

const COLUMNS = ["id", "score", "frame", "width", "height", "box", "polygon", "overlap", "angle", "scale", "mirrored"];
// With a semicolon delimiter, spreadsheets also start a cell after a quoted semicolon or line break.
const FORMULA_START = /(^|[;\r\n])(?=[\s"]*[=+\-@＝＋－＠]|')/g;
const MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*";
// Equals the pattern in `lookalike.cli.spreadsheets`, whose `\d` matches the digits of every script.
const NUMBER_OR_DATE_SOURCE =
  String.raw`[\d\s.,:/%$€£()+-]+(e[+-]?\d+|[ap]m?)?|true|false|\d{4}-\d\d-\d\dT.*` +
  String.raw`|\d[\d\s./-]*${MONTH}[\d\s.,/-]*|${MONTH}[\s./-]*\d[\d\s.,/-]*`;
const NUMBER_OR_DATE = new RegExp(`^(${NUMBER_OR_DATE_SOURCE.replaceAll("\\d", "\\p{Nd}")})$`, "iu");

/** Inserts an apostrophe before text that a spreadsheet would parse as a formula, number or date. */
function escapeSpreadsheetText(text) {
  const escapedText = text.replace(FORMULA_START, "$1'");
  return NUMBER_OR_DATE.test(escapedText) ? `'${escapedText}` : escapedText;
}

/** Returns `value` as a CSV cell. Strings and JSON values are escaped and quoted. */
function formatCell(value) {
  if (value == null) return "";
  if (typeof value === "number" || typeof value === "boolean") return String(value);
  return `"${escapeSpreadsheetText(typeof value === "string" ? value : JSON.stringify(value)).replaceAll('"', '""')}"`;
}

/** Returns `matches` as CSV, with one column per result field and metadata field. */
export function serializeCsv(matches) {
  const rows = matches.map((match, index) => {
    const ownFields = Object.fromEntries(
      COLUMNS.filter((name) => match[name] != null).map((name) => [name, match[name]]),
    );
    return new Map(
      flattenMetadata({ rank: index + 1, ...ownFields }).concat(flattenMetadata(match.metadata, "metadata.")),
    );
  });
  const columnNames = [...new Set(rows.flatMap((row) => [...row.keys()]))];
  const lines = [columnNames, ...rows.map((row) => columnNames.map((name) => row.get(name)))];
  // Without the byte-order mark, Excel does not read UTF-8.
  return `\ufeff${lines.map((line) => `${line.map(formatCell).join(",")}\r\n`).join("")}`;
}

/** Returns `query` and `matches` as JSON. Thumbnail URLs are omitted: they need no API key, and expire. */
export function serializeJson(query, matches) {
  return `${JSON.stringify({ query, results: matches.map(({ thumbnail, ...match }) => match) }, null, 2)}\n`;
}
