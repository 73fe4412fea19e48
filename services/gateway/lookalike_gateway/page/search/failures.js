// Explains a failed search in the page's terms. Most causes come from a link that is stale or was edited.

import { createRemoveFilterButton } from "../filter/bar.js";
import { updateRoute } from "../route.js";
import { createButton, createErrorState } from "../ui/controls.js";

/** Each has the `pattern` of the server's message, the page's `message`, and the route `changes` that recover. */
const KNOWN_FAILURES = [
  {
    pattern: /^The method `\w+` (needs|does not accept)/,
    message: "The chosen method is not available for this search.",
    actionLabel: "Use the usual method",
    changes: () => ({ method: undefined }),
  },
  {
    pattern: /^The box on /,
    message: "A box does not fit its picture, which may have been replaced.",
    actionLabel: "Remove the boxes",
    changes: ({ labels }) => ({ box: undefined, labels: labels.map((label) => ({ ...label, box: undefined })) }),
  },
  {
    pattern: /The file has no frame /,
    message: "A picture in this search does not have the chosen page. It may have been replaced.",
    actionLabel: "Search without that page",
    changes: ({ labels }) => ({ frame: undefined, labels: labels.filter((label) => !label.frame) }),
  },
  {
    pattern: /^The number of labels/,
    message: "This search has more marks than the server allows.",
    actionLabel: "Remove the last mark",
    changes: ({ labels }) => ({ labels: labels.slice(0, -1) }),
  },
  { pattern: /is not ready yet\./, message: "The example is still being described. Try again in a moment." },
  { pattern: /^The search timed out\. /, message: "The search took too long. Try again in a moment." },
  { pattern: /^The query is not valid\./, message: "The link to this search is damaged. Ask for it again." },
];

/** Returns the error state for the search of `route` that threw `error`. `retry` repeats the search. */
export function createSearchErrorState(error, route, retry) {
  const failure = KNOWN_FAILURES.find(({ pattern }) => pattern.test(error.problem?.detail ?? ""));
  const title = "The search failed";
  if (!failure) return createErrorState(title, error, retry, route.filter && createRemoveFilterButton());
  if (!failure.changes) return createErrorState(title, failure, retry);
  const recoveryButton = createButton(failure.actionLabel, () => updateRoute(failure.changes(route)));
  return createErrorState(title, failure, undefined, recoveryButton);
}
