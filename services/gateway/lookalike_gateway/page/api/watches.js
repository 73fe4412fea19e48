import { encodePathSegment, requestAllPages, requestJson } from "./http.js";

function getWatchPath(collection, name) {
  return `${collection.path}/watches/${encodePathSegment(name)}`;
}

function getMatchPath(collection, name, matchId) {
  return `${getWatchPath(collection, name)}/matches/${encodePathSegment(matchId)}`;
}

export function listWatches(collection, signal) {
  return requestAllPages(`${collection.path}/watches`, "watches", signal);
}

export function getWatch(collection, name, signal) {
  return requestJson("GET", getWatchPath(collection, name), { signal });
}

/** Creates or replaces the watch `name`. An unchanged `definition` retries its failures. */
export function putWatch(collection, name, definition) {
  return requestJson("PUT", getWatchPath(collection, name), { json: definition });
}

export function deleteWatch(collection, name) {
  return requestJson("DELETE", getWatchPath(collection, name));
}

/** Resolves to one page of matches. `query` holds `status`, `after` and `limit`. */
export function listMatches(collection, name, query, signal) {
  return requestJson("GET", `${getWatchPath(collection, name)}/matches`, { query, signal });
}

export function getMatch(collection, name, matchId, signal) {
  return requestJson("GET", getMatchPath(collection, name, matchId), { signal });
}

/** Sets the status of a match, and resolves to the updated match. */
export function setMatchStatus(collection, name, matchId, status) {
  return requestJson("PATCH", getMatchPath(collection, name, matchId), { json: { status } });
}
