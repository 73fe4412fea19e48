import { encodePathSegment, requestAllPages, requestJson } from "./http.js";

function getSourcePath(collection, name) {
  return `${collection.path}/sources/${encodePathSegment(name)}`;
}

export function listSources(collection, signal) {
  return requestAllPages(`${collection.path}/sources`, "sources", signal);
}

/** Creates or replaces the source `name`, which starts a scan. */
export function putSource(collection, name, options) {
  return requestJson("PUT", getSourcePath(collection, name), { json: options });
}

export function deleteSource(collection, name) {
  return requestJson("DELETE", getSourcePath(collection, name));
}

/** Starts a scan that may prune up to `confirmedCount` images even if they are most of the source. */
export function startScan(collection, name, confirmedCount = 0) {
  return requestJson("POST", `${getSourcePath(collection, name)}/scans`, { json: { confirm_prune: confirmedCount } });
}
