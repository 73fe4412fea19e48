import { hasRole } from "../api/session.js";
import { createElement, createSvgElement } from "./dom.js";
import { isDocument } from "./frames.js";

const THUMBNAIL_SIDE_PX = 480;
const MAX_ORIGINAL_SIZE = { bytes: 30e6, pixels: 60e6 };

/** Resolves when the `<img>` `element` has decoded `blob`; rejects if the browser cannot decode it. */
export async function loadBlob(element, blob) {
  const objectUrl = URL.createObjectURL(blob);
  element.src = objectUrl;
  await element.decode().finally(() => URL.revokeObjectURL(objectUrl));
}

/**
 * Returns an `<img>` of the thumbnail of `image.frame`, from `thumbnailBlob` or else the signed URL `thumbnail`. If
 * both are absent or the URL has expired, it is fetched with the API key.
 */
export function createThumbnail(collection, image, alt = "") {
  const element = createElement("img", { alt, draggable: "false", decoding: "async" });
  const markMissing = () => element.classList.add("missing");
  const fetchWithKey = () =>
    collection
      .fetchFrame(image.id, image.frame)
      .then(({ thumbnailBlob }) => loadBlob(element, thumbnailBlob))
      .catch(markMissing);
  if (image.thumbnailBlob) {
    loadBlob(element, image.thumbnailBlob).catch(markMissing);
  } else if (image.thumbnail) {
    element.addEventListener("error", fetchWithKey, { once: true });
    element.src = image.thumbnail;
  } else {
    fetchWithKey();
  }
  return element;
}

/** Replaces the thumbnail `element` with the original file if that is a JPEG, and otherwise with its preview. */
async function replaceWithOriginal(element, collection, image, signal) {
  const file = await collection.fetchOriginal(image.id, signal);
  const replacement = element.cloneNode();
  // Browsers ignore the EXIF orientation of other formats, and box coordinates refer to the oriented image.
  const isJpeg = file.type === "image/jpeg";
  const preview = !isJpeg && (await collection.fetchPreview(file, 0, signal));
  await loadBlob(replacement, isJpeg ? file : preview.blob);
  const { width, height } = preview || { width: replacement.naturalWidth, height: replacement.naturalHeight };
  if (width === image.width && height === image.height) element.replaceWith(replacement);
}

/** Returns a thumbnail that is replaced by a larger image if the key may read the original. */
export function createFullSizeImage(collection, image, signal) {
  const element = createThumbnail(collection, image, image.id);
  const fitsThumbnail = Math.max(image.width, image.height) <= THUMBNAIL_SIDE_PX;
  const exceedsLimit = image.bytes > MAX_ORIGINAL_SIZE.bytes || image.width * image.height > MAX_ORIGINAL_SIZE.pixels;
  // One frame does not justify transferring a whole document or animation.
  const isFrame = image.frame > 0 || image.frame_count > 1 || isDocument(image);
  // Errors are ignored, because the thumbnail remains.
  if (hasRole("read") && !isFrame && !fitsThumbnail && !exceedsLimit)
    replaceWithOriginal(element, collection, image, signal).catch(() => {});
  return element;
}

/** Returns a container of `layers` with the aspect ratio `width / height`, scaled to fit its parent. */
export function createFrame({ width, height }, ...layers) {
  const element = createElement("div.frame", layers);
  element.style.setProperty("--ratio", width / height);
  return element;
}

/** Returns an SVG overlay of a match's `polygon` or `box`, or null if the full image matched. */
export function createMatchOutline({ width, height, box, polygon }) {
  if (!polygon && (!box || (box.width >= width && box.height >= height))) return null;
  const createShape = (kind) =>
    polygon
      ? createSvgElement(`polygon.${kind}`, { points: polygon.join(" ") })
      : createSvgElement(`rect.${kind}`, { ...box });
  const attributes = { viewBox: `0 0 ${width} ${height}`, "aria-hidden": "true" };
  return createSvgElement("svg.outline", attributes, createShape("shadow"), createShape("line"));
}
