import { createElement } from "./dom.js";

const OBJECT_URL_TTL_MS = 60_000;

/** Starts a browser download of `content` as `filename`. */
export function downloadFile(filename, content) {
  // With any other MIME type, a file opened from its blob URL could run as a page of this origin.
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  createElement("a", { href, download: filename }).click();
  setTimeout(() => URL.revokeObjectURL(href), OBJECT_URL_TTL_MS);
}
