const UNITS = ["byte", "kilobyte", "megabyte", "gigabyte"];

export function formatNumber(value) {
  return value.toLocaleString("en-GB");
}

/** Returns `value` followed by the singular or plural noun. */
export function formatCount(value, singular, plural = `${singular}s`) {
  return `${formatNumber(value)} ${value === 1 ? singular : plural}`;
}

/** Returns `byteCount` in decimal units, with three significant digits. */
export function formatFileSize(byteCount) {
  if (byteCount < 1000) return formatCount(byteCount, "byte");
  const exponent = Math.min(Math.floor(Math.log10(byteCount) / 3), UNITS.length - 1);
  const formatOptions = { style: "unit", unit: UNITS[exponent], maximumSignificantDigits: 3 };
  return (byteCount / 1000 ** exponent).toLocaleString("en-GB", formatOptions);
}

export function formatDimensions({ width, height }) {
  return `${Math.round(width)} × ${Math.round(height)}`;
}

/** Returns the ISO 8601 timestamp `isoText` in the browser's locale and time zone. */
export function formatDateTime(isoText) {
  return new Date(isoText).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}

/** Returns the capture time `isoText` as the camera's clock showed it, followed by its UTC offset if it has one. */
export function formatCaptureTime(isoText) {
  const formatOptions = { dateStyle: "medium", timeStyle: "short", timeZone: "UTC" };
  const clockText = new Date(`${isoText.slice(0, 19)}Z`).toLocaleString(undefined, formatOptions);
  const offset = isoText.match(/[+-]\d\d:\d\d$/)?.[0];
  return offset ? `${clockText} (UTC${offset})` : clockText;
}

/** Returns a string unchanged, and any other metadata value as JSON. */
export function formatValue(value) {
  return typeof value === "string" ? value : JSON.stringify(value);
}
