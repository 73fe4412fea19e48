import { isObject } from "../api/http.js";
import { createButton } from "../ui/controls.js";
import { openDialog } from "../ui/dialog.js";
import { createElement } from "../ui/dom.js";
import { formatCount, formatDimensions, formatFileSize } from "../ui/format.js";
import { createThumbnail } from "../ui/images.js";

const PAGE_SIZE = 20;

/** Returns `[field, value]` for each value of `merged` that differs from `original`. Dots join nested keys. */
function listChangedFields(original, merged, prefix = "") {
  return Object.entries(merged).flatMap(([key, value]) => {
    if (isObject(value) && isObject(original[key])) return listChangedFields(original[key], value, `${prefix}${key}.`);
    return JSON.stringify(value) === JSON.stringify(original[key]) ? [] : [[prefix + key, value]];
  });
}

function createImageRow(collection, image, tag) {
  const preview = createThumbnail(collection, image);
  preview.loading = "lazy";
  const size = createElement("small", `${formatDimensions(image)} · ${formatFileSize(image.bytes)}`);
  return createElement("li", preview, createElement("div.grow", createElement("b", image.id), size), tag);
}

function describeConflict({ id, field, value, kept_value: keptValue }) {
  const [lostText, keptText] = [JSON.stringify(value), JSON.stringify(keptValue)];
  return `Metadata conflict in ${field}: ${lostText} of ${id} is lost, and ${keptText} stays.`;
}

/** Returns the section that lists one plan's images, metadata conflicts and merged fields. */
function createPlanSection(collection, { keep, images, metadata, conflicts }) {
  const movedFields = listChangedFields(keep.metadata, metadata).map(
    ([field, value]) => `${field}: ${JSON.stringify(value)}`,
  );
  return createElement(
    "div.stack.plan",
    conflicts.map((conflict) => createElement("p.error-message", describeConflict(conflict))),
    createElement(
      "ul.stack",
      createImageRow(collection, keep, createElement("span.tag.keep", "Keep")),
      images.map((image) => createImageRow(collection, image, createElement("span.tag.delete", "Delete"))),
    ),
    movedFields.length > 0 && createElement("p.notice", `Metadata that moves to ${keep.id}: ${movedFields.join(", ")}`),
  );
}

/** Shows `plans`, each `{keep, images, metadata, conflicts}`, and resolves to whether the user confirmed them. */
export function confirmPlans(collection, plans) {
  const { conflicting = [], other: conflictFreePlans = [] } = Object.groupBy(plans, ({ conflicts }) =>
    conflicts.length ? "conflicting" : "other",
  );
  const images = plans.flatMap((plan) => plan.images);
  const conflictCount = conflicting.reduce((sum, { conflicts }) => sum + conflicts.length, 0);
  const byteCount = images.reduce((sum, { bytes }) => sum + bytes, 0);
  const deletedText = `${formatCount(images.length, "image")} (${formatFileSize(byteCount)})`;
  const summary = `This permanently deletes ${deletedText} and keeps ${formatCount(plans.length, "image")}.`;
  const warning =
    conflictCount > 0 && createElement("b", ` ${formatCount(conflictCount, "metadata value")} will be lost.`);
  const moreButton = createButton("Show more groups", appendPage);
  // Confirming accepts every conflict, so the plans that have one are not paginated.
  const list = createElement(
    "div.plans",
    { role: "region", "aria-label": "Images to keep and to delete", tabindex: 0 },
    conflicting.map((plan) => createPlanSection(collection, plan)),
    moreButton,
  );

  function appendPage() {
    moreButton.before(...conflictFreePlans.splice(0, PAGE_SIZE).map((plan) => createPlanSection(collection, plan)));
    moreButton.hidden = !conflictFreePlans.length;
    if (list.isConnected) list.focus({ preventScroll: true });
  }

  appendPage();
  const actions = createElement(
    "div.row.end",
    createButton("Cancel", () => dialog.close(), { autofocus: true }),
    createButton("Delete", () => dialog.close("confirmed"), { kind: "danger" }),
  );
  const title = `Delete ${formatCount(images.length, "spare copy", "spare copies")}?`;
  const dialog = openDialog("medium", title, createElement("p", summary, warning), list, actions);
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "confirmed")));
}
