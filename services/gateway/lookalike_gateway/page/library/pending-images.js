import { hasRole } from "../api/session.js";
import { openDetails } from "../route.js";
import { createButton, createIconButton, showToast } from "../ui/controls.js";
import { createElement, replaceChildren } from "../ui/dom.js";
import { addEntries } from "../upload/panel.js";
import { createReplacementButton } from "../upload/record-rows.js";
import { deleteImage } from "./delete-images.js";

/** Requeues `ids`, or all failed images if `ids` is undefined, and shows a toast. */
export async function retryImages(collection, ids) {
  await collection.retryImages(ids);
  showToast("Trying again. Whatever fails is listed again.");
}

/** Returns the text that explains why an image is queued, failed or not replaced. */
function formatStatus({ status, error, replacement_error: replacementError, thumbnail }) {
  if (status === "ready") return `The image is unchanged, because its replacement failed. ${replacementError}`;
  if (status === "failed") return error;
  return thumbnail ? "Its replacement is waiting to be described." : "Waiting to be described.";
}

/** Returns the list item for `image`, with the actions that its status allows. */
function createRow(collection, image) {
  const { id, status, thumbnail } = image;
  const retryImage = async () => retryImages(collection, [id]);
  const dismissReplacement = () => collection.dismissFailedReplacement(id);
  // A failed image is never a conflict. A ready one is replaced only by an entry with its id.
  const addReplacement = (entry) =>
    addEntries(collection, [{ ...entry, onConflict: status === "ready" && entry.id === id ? "replace" : "reject" }]);
  const actions = hasRole("write") && [
    status !== "queued" && [
      createButton("Retry", retryImage, { iconName: "retry", "aria-label": `Retry ${id}` }),
      createReplacementButton(id, addReplacement),
    ],
    status === "ready" &&
      createButton("Dismiss", dismissReplacement, { "aria-label": `Dismiss the failed replacement of ${id}` }),
    // An image with a thumbnail has an indexed version, which a deletion would also remove.
    !thumbnail && createIconButton("trash", `Delete ${id}`, () => deleteImage(collection, image)),
  ];
  return createElement(
    "li",
    createElement("div.grow", createElement("b", id), createElement("p.muted", formatStatus(image))),
    actions,
    createIconButton("info", `Details of ${id}`, () => openDetails(id)),
  );
}

/** Returns the list of the queued images, failed images or failed replacements in `listing`. */
export function createPendingList(listing) {
  const element = createElement("div.stack");

  function updateLayout() {
    const rows = listing.images.map((image) => createRow(listing.collection, image));
    const moreButton =
      listing.hasFirstPage &&
      !listing.isComplete &&
      createElement(
        "div.row.centered",
        createButton("Show more", () => listing.loadNextPage()),
      );
    replaceChildren(element, rows.length > 0 && createElement("ul.card.rows", rows), moreButton);
  }

  return { element, updateLayout };
}
