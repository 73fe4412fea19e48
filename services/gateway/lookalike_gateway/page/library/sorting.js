import { updateRoute } from "../route.js";
import { createElement } from "../ui/dom.js";
import { formatCaptureTime, formatDateTime } from "../ui/format.js";

/** Maps each value of the API's `sort` to its label. */
const SORT_LABELS = {
  id: "Id, A to Z",
  "-id": "Id, Z to A",
  "-$taken_at": "Taken, newest first",
  $taken_at: "Taken, oldest first",
  "-added_at": "Added, newest first",
  added_at: "Added, oldest first",
};

/** Returns the sort order of `route`, or `id` if it has no valid one. */
export function getSort(route) {
  return Object.hasOwn(SORT_LABELS, route.sort) ? route.sort : "id";
}

/** Returns the `<select>` that sets the route's `sort`. */
export function createSortSelect() {
  return createElement(
    "select.compact",
    {
      "aria-label": "Sort by",
      onchange: ({ target }) => updateRoute({ sort: target.value === "id" ? undefined : target.value }),
    },
    Object.entries(SORT_LABELS).map(([value, label]) => createElement("option", { value }, label)),
  );
}

/** Returns the timestamp by which `sort` orders `image` as display text, or undefined if it sorts by id. */
export function formatSortValue(image, sort) {
  if (sort.endsWith("added_at")) return formatDateTime(image.added_at);
  if (!sort.endsWith("taken_at")) return undefined;
  return image.file?.taken_at ? formatCaptureTime(image.file.taken_at.slice(0, 19)) : "No date";
}
