// A selection is `{keep, images}`: the image to keep, and the images of its group to delete.

import { showToast } from "../ui/controls.js";
import { formatCount, formatNumber } from "../ui/format.js";
import { confirmPlans } from "./confirmation.js";

const MAX_IMAGES_PER_REQUEST = 1000;

/** Returns the selection of a group's `identical` and `same` images, up to the limit of one request. */
export function selectRedundantImages({ keep, images }) {
  const redundantImages = images.filter(({ relation }) => relation === "identical" || relation === "same");
  return { keep: images.find(({ id }) => id === keep), images: redundantImages.slice(0, MAX_IMAGES_PER_REQUEST) };
}

/**
 * Plans the deletion of `selections`, asks for confirmation, and deletes each in one request.
 * `onStale` receives each selection that the server refuses with 409. Aborting `signal` stops further requests.
 */
export async function deleteSelections(collection, selections, { onStale, signal }) {
  /** Resolves to `[item, response]` for each of `items` that is not stale. Requests are sequential. */
  async function sendRequests(items, verb, createOptions) {
    const responses = [];
    for (const [index, item] of items.entries()) {
      signal.throwIfAborted();
      if (items.length > 1) showToast(`${verb} group ${formatNumber(index + 1)} of ${formatNumber(items.length)}…`);
      try {
        responses.push([item, await collection.deleteDuplicates(item, createOptions(item))]);
      } catch (error) {
        if (error.status !== 409) throw error;
        onStale(item);
      }
    }
    return responses;
  }

  const previews = await sendRequests(selections, "Checking", () => ({ dry_run: true }));
  const plans = previews.map(([selection, { metadata, metadata_conflicts: conflicts }]) => ({
    ...selection,
    metadata,
    conflicts,
  }));
  signal.throwIfAborted();
  if (!plans.length || !(await confirmPlans(collection, plans))) return;
  const results = await sendRequests(plans, "Deleting in", ({ conflicts }) => ({ accepted_conflicts: conflicts }));
  const deletedCount = results.reduce((sum, [, { deleted }]) => sum + deleted.length, 0);
  if (deletedCount) showToast(`Deleted ${formatCount(deletedCount, "image")}.`);
}
