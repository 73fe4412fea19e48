// Display text and routes that the watch views share.

import { formatFilter } from "../filter/conditions.js";
import { METHODS } from "../search/query.js";
import { createElement } from "../ui/dom.js";
import { formatCount } from "../ui/format.js";

export const STATUS_LABELS = { unreviewed: "To review", confirmed: "Confirmed", rejected: "Rejected" };

/** Returns the route of the review of the watch `name`. `verdict` is a match status or `all`. */
export function createReviewRoute(collection, name, verdict) {
  return { collection: collection.name, view: "watches", watch: name, verdict };
}

/** Returns display text for the concept `query`. */
export function formatConcept({ text, positive = [], negative = [], filter, method, min_score: minScore }) {
  const parts = [
    text && `“${text}”`,
    positive.length && formatCount(positive.length, "right example"),
    negative.length && formatCount(negative.length, "wrong example"),
    METHODS[method]?.label,
    filter && Object.keys(filter).length && `only if ${formatFilter(filter)}`,
    minScore != null && `least score ${Number(minScore.toFixed(3))}`,
  ];
  return parts.filter(Boolean).join(" · ");
}

/** Returns display text for what `watch` matches. */
export function formatDefinition({ reference_collection: referenceName, query, method, min_score: minScore }) {
  if (referenceName) return `Copies of the images in ${referenceName}`;
  return formatConcept({ ...query, method, min_score: minScore ?? query.min_score });
}

/** Returns the indicator of the pending work of `watch`. */
export function createProgressLine({ counts: { pending, failed }, error }) {
  if (pending && error) return createElement("span.muted", `About ${formatCount(pending, "check")} waiting`);
  if (pending)
    return createElement(
      "span.row.muted",
      createElement("span.spinner"),
      `About ${formatCount(pending, "check")} to go`,
    );
  return createElement("span.muted", !error && !failed && "Up to date");
}
