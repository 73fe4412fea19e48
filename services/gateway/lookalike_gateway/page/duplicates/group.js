import { hasRole } from "../api/session.js";
import { createCompareButton, showComparison } from "../search/compare.js";
import { createButton, createIconButton } from "../ui/controls.js";
import { createElement } from "../ui/dom.js";
import { formatCount, formatDimensions, formatFileSize } from "../ui/format.js";
import { createFullSizeImage, createThumbnail } from "../ui/images.js";
import { RovingTabindex } from "../ui/roving-tabindex.js";
import { createTileControls, createTruncatedId } from "../ui/tile.js";
import { selectRedundantImages } from "./deletion.js";

const KIND_LABELS = { identical: "Identical files", same: "The same picture", partial: "Overlapping pictures" };
const RELATION_LABELS = {
  keep: "Best to keep",
  identical: "Identical file",
  same: "Re-encoded or resized",
  partial: "Overlaps in part",
};

/** Aligns `duplicate` with `keep` by a copy search, and opens the comparison dialog. */
async function compareImages(collection, keep, duplicate) {
  const query = { id: keep.id, method: "copies", filter: { $id: duplicate.id } };
  const [match] = (await collection.searchImages(query)).results;
  if (!match?.transform) throw new Error("These two could not be aligned. Open each to look at it closely.");
  const createImage = (signal) => createFullSizeImage(collection, keep, signal);
  showComparison(collection, { name: keep.id, size: keep, createImage }, match);
}

/** Returns the selection that deletes only `image`, if another image of its group makes it redundant. */
function selectImage(image, keep, images) {
  if (image.relation === "partial") return undefined;
  const retainedImage = image === keep ? images.find(({ relation }) => relation === "identical") : keep;
  return retainedImage && { keep: retainedImage, images: [image] };
}

/** Returns the tile for `image`. It has a delete button if `onDelete` is defined. */
function createMemberTile(collection, image, index, keep, onDelete) {
  const { id, relation } = image;
  const description = createElement(
    "div.full-width",
    createElement(`span.tag.${relation}`, RELATION_LABELS[relation]),
    createTruncatedId("b", id),
    createElement("small", `${formatDimensions(image)} · ${formatFileSize(image.bytes)}`),
  );
  const compareButton = image !== keep && createCompareButton(id, () => compareImages(collection, keep, image));
  const deleteButton =
    hasRole("write") &&
    onDelete &&
    createIconButton("trash", `Delete ${id}`, onDelete, { kind: "borderless.align-end" });
  return createElement(
    "li.tile.card",
    { "data-index": index },
    createTileControls(image, createThumbnail(collection, image)),
    createElement("div.caption", description, compareButton, deleteButton),
  );
}

/** Returns the section for `group`. `requestDeletion` receives the selections to delete. */
export function createGroupSection(collection, group, requestDeletion) {
  const { kind, images } = group;
  const selection = selectRedundantImages(group);
  const { keep, images: redundantImages } = selection;
  const otherImages = images.filter((image) => image !== keep);
  const label = `Delete ${formatCount(redundantImages.length, "spare copy", "spare copies")}`;
  const deleteRedundantButton =
    hasRole("write") &&
    redundantImages.length > 0 &&
    createButton(label, () => requestDeletion([selection]), { iconName: "trash", kind: "plain.warning.align-end" });
  const list = createElement(
    "ul.results",
    [keep, ...otherImages].map((image, index) => {
      const singleSelection = selectImage(image, keep, images);
      return createMemberTile(
        collection,
        image,
        index,
        keep,
        singleSelection && (() => requestDeletion([singleSelection])),
      );
    }),
  );
  new RovingTabindex(list).syncTabindex();
  return createElement(
    "section.group",
    createElement(
      "div.row",
      createElement("h2", KIND_LABELS[kind]),
      createElement("span.muted", formatCount(images.length, "image")),
      deleteRedundantButton,
    ),
    list,
  );
}
