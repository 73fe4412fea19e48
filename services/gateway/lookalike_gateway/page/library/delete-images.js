import { showToast } from "../ui/controls.js";
import { confirmDeletion } from "../ui/dialog.js";

/** Asks for confirmation, and resolves to whether `image` was deleted. Rejects if it has changed since it was read. */
export async function deleteImage(collection, image) {
  const { id, status, thumbnail } = image;
  const versionsText = status === "queued" && thumbnail ? ", both its current version and its replacement," : "";
  const consequence = `This removes “${id}”${versionsText} from ${collection.name} for good.`;
  if (!(await confirmDeletion("Delete this image?", consequence))) return false;
  const currentImage = await collection.getImage(id).catch((error) => {
    // If another user has deleted it, the idempotent deletion below still updates the page.
    if (error.status !== 404) throw error;
    return image;
  });
  if (currentImage.sha256 !== image.sha256 || currentImage.status !== status) {
    collection.dispatchEvent(new Event("outdated"));
    throw new Error(`“${id}” has changed since it was shown, so it was not deleted.`);
  }
  await collection.deleteImages([id]);
  showToast(`Deleted “${id}”.`);
  return true;
}
