// Routing. All navigation state is in the URL fragment, which is not sent to the server.

import { showToast } from "./ui/controls.js";

const ROUTE_FIELDS = [
  "collection",
  "view",
  "status",
  "sort",
  "watch",
  "verdict",
  "id",
  "file",
  "text",
  "method",
  "filter",
  "facet",
  "group_by",
  "min_score",
  "limit",
  "open",
];
// Ids cannot contain a tab, so it separates a labeled id from its box and its frame.
const LABEL_SEPARATOR = "\t";

/** Returns the frame number in `text`, or undefined for frame 0 and for invalid text. */
function parseFrame(text) {
  return (/^\d+$/.test(text) && Number(text)) || undefined;
}

function parseBox(text) {
  if (!text) return undefined;
  const [x, y, width, height] = text.split(",").map(Number);
  return { x, y, width, height };
}

function serializeBox(box) {
  return [box.x, box.y, box.width, box.height].join(",");
}

/**
 * Parses the URL fragment into the `ROUTE_FIELDS` strings, the example's `box` and `frame`, the details dialog's
 * `openFrame`, and `labels`, an array of `{id, isPositive, box, frame}` in creation order.
 */
export function readRoute() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  const route = Object.fromEntries(ROUTE_FIELDS.map((field) => [field, parameters.get(field) || undefined]));
  const labels = [...parameters]
    .filter(([name]) => name === "right" || name === "wrong")
    .map(([name, value]) => {
      const [id, box, frame] = value.split(LABEL_SEPARATOR);
      return { id, isPositive: name === "right", box: parseBox(box), frame: parseFrame(frame) };
    });
  const [frame, openFrame] = ["frame", "open_frame"].map((name) => parseFrame(parameters.get(name)));
  return { ...route, box: parseBox(parameters.get("box")), frame, openFrame, labels };
}

/** Returns the URL fragment for `route`, including `#`. */
export function formatRoute(route) {
  const parameters = new URLSearchParams(
    ROUTE_FIELDS.filter((field) => route[field]).map((field) => [field, route[field]]),
  );
  if (route.box) parameters.set("box", serializeBox(route.box));
  if (route.frame) parameters.set("frame", route.frame);
  if (route.open && route.openFrame) parameters.set("open_frame", route.openFrame);
  for (const { id, isPositive, box, frame } of route.labels ?? []) {
    const suffix = ["", box && serializeBox(box), frame || undefined].join(LABEL_SEPARATOR).trimEnd();
    parameters.append(isPositive ? "right" : "wrong", id + suffix);
  }
  return `#${parameters}`;
}

/** Pushes or replaces the history entry for `route`, and triggers rendering. */
export function navigateTo(route, { replace = false, state = null } = {}) {
  history[replace ? "replaceState" : "pushState"](state, "", formatRoute(route));
  dispatchEvent(new PopStateEvent("popstate"));
}

export function hasExample(route) {
  return Boolean(route.id || route.file);
}

export function isSearchRoute(route) {
  return hasExample(route) || Boolean(route.text);
}

/** Returns a key for the scale of the scores of `route`. Scores on different scales are not comparable. */
function getScoreScale(route) {
  const { method, text, box, labels } = route;
  return JSON.stringify([method, ...[text, labels.length, hasExample(route), box].map(Boolean)]);
}

/** Returns `route` with `changes` applied. If they change the score scale, removes `min_score` and shows a toast. */
function mergeRoute(route, changes) {
  const nextRoute = { ...route, ...changes };
  if (!nextRoute.min_score || getScoreScale(nextRoute) === getScoreScale(route)) return nextRoute;
  showToast(`The least score of ${route.min_score} was cleared, because this search scores on another scale.`);
  return { ...nextRoute, min_score: undefined };
}

/** Returns the route that searches by `subject` (`text`, `id`, `file`, `box`, `frame`) with the current options. */
export function createSearchRoute(subject) {
  const { collection, method, filter, facet, group_by } = readRoute();
  return { collection, method, filter, facet, group_by, ...subject };
}

/** Applies `changes` to the current route as a history entry that `undoRouteUpdate` reverts. */
export function updateRoute(changes) {
  const currentRoute = readRoute();
  const nextRoute = mergeRoute(currentRoute, { open: undefined, ...changes });
  if (formatRoute(nextRoute) !== formatRoute(currentRoute))
    navigateTo(nextRoute, { replace: Boolean(history.state?.openedDetails), state: { isUndoable: true } });
}

/** Applies `changes` to the current history entry, so that Undo does not stop at them. */
export function replaceRoute(changes) {
  navigateTo({ ...readRoute(), ...changes }, { replace: true, state: history.state });
}

export function canUndo() {
  return Boolean(history.state?.isUndoable) || readRoute().labels.length > 0;
}

/** Reverts the last `updateRoute`, or removes the last label if there is no such history entry. */
export function undoRouteUpdate() {
  const route = readRoute();
  // A shared URL has labels but no history entries.
  if (history.state?.isUndoable) history.back();
  else if (route.labels.length) navigateTo(mergeRoute(route, { labels: route.labels.slice(0, -1) }), { replace: true });
}

/** Navigates to the details dialog of image `id`, at `frame`. */
export function openDetails(id, frame) {
  navigateTo({ ...readRoute(), open: id, openFrame: frame }, { state: { openedDetails: true } });
}

/** Removes the details dialog from the route. */
export function closeDetails() {
  if (history.state?.openedDetails) history.back();
  else navigateTo({ ...readRoute(), open: undefined }, { replace: true });
}
