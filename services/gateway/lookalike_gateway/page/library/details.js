import { pollUntilAborted } from "../api/http.js";
import { hasRole } from "../api/session.js";
import { formatFileFields } from "../filter/file-fields.js";
import { closeDetails, createSearchRoute, formatRoute, navigateTo, readRoute } from "../route.js";
import { setLabel, supportsLabels } from "../search/labels.js";
import { createBoxEditorPanel } from "../ui/box-editor.js";
import { createButton, createErrorState, createLoadingState, isAbortError, showError } from "../ui/controls.js";
import { openDialog } from "../ui/dialog.js";
import { createElement, replaceChildren } from "../ui/dom.js";
import { downloadFile } from "../ui/download.js";
import { formatDateTime } from "../ui/format.js";
import { createFramePager, formatFrame } from "../ui/frames.js";
import { createFullSizeImage, createMatchOutline } from "../ui/images.js";
import { deleteImage } from "./delete-images.js";
import { createDefinitionList, createMetadataSection } from "./metadata.js";
import { retryImages } from "./pending-images.js";

const IMAGE_POLL_MS = 3000;
const STATUS_LABELS = { queued: "Waiting to be described", failed: "Failed" };

/** Returns the definition list of the status and file fields of `image`. */
function createSummary(image) {
  const hasUnreadFields = image.file && !image.file.format;
  return createDefinitionList([
    ["Status", STATUS_LABELS[image.status]],
    ["Reason", image.error],
    ["Failed replacement", image.replacement_error],
    ["Score", image.score?.toFixed(3)],
    ["Date and camera", hasUnreadFields ? "Not read yet. A reindex reads them." : null],
    ...formatFileFields(image),
    ["Source", image.url ?? image.path],
    ["Version", image.version],
    ["Added", image.added_at && formatDateTime(image.added_at)],
    ["Updated", image.updated_at && formatDateTime(image.updated_at)],
    ["Checksum", image.sha256 && createElement("small", { title: "SHA-256" }, image.file?.sha256 ?? image.sha256)],
  ]);
}

/** Returns a box editor for the frame `image`, and the search and label buttons that use its box. */
function createSearchControls(collection, image, isResult, signal) {
  const { id, frame } = image;
  const searchByImage = () =>
    navigateTo(createSearchRoute({ id, frame, box: editor.box }), { replace: Boolean(history.state?.openedDetails) });
  const searchButton = createButton("Find similar", searchByImage, { iconName: "search", kind: "primary" });
  const { editor, element } = createBoxEditorPanel(createFullSizeImage(collection, image, signal), image, (box) => {
    searchButton.lastChild.textContent = box ? "Find this part" : "Find similar";
  });
  editor.element.insertBefore(createMatchOutline(image) ?? createElement("span"), editor.boxElement);
  const createLabelButton = (label, iconName, isPositive) =>
    createButton(label, () => setLabel({ id, frame, isPositive, box: editor.box }), { iconName });
  const labelButtons =
    isResult &&
    supportsLabels(readRoute()) &&
    createElement("div.row", createLabelButton("Right", "check", true), createLabelButton("Wrong", "close", false));
  return { editorElement: element, actions: [searchButton, labelButtons] };
}

/**
 * Resolves to the elements that show one frame of the ready image `record`, starting at `initialFrame`. `match` is its
 * search result, if any. `onFrameChange` receives each frame that the user selects.
 */
async function createFrameViewer(collection, record, match, initialFrame, { signal, onFrameChange }) {
  const [editorSlot, actionRow, summarySlot] = [createElement("div"), createElement("div.row"), createElement("div")];
  const notice = createElement("p.notice", { hidden: true });
  let frameController;

  /** Loads and renders `frame`, aborting the load of any other frame. */
  async function showFrame(frame) {
    frameController?.abort();
    frameController = new AbortController();
    const frameSignal = AbortSignal.any([signal, frameController.signal]);
    // Until `frame` is rendered, these controls would apply to the previous one.
    editorSlot.inert = actionRow.inert = true;
    const { score, box, polygon, ...file } = record;
    const needsFetch = frame > 0 || file.frame > 0;
    const image = { ...file, ...(needsFetch ? await collection.fetchFrame(file.id, frame, frameSignal) : { frame }) };
    if (match?.frame === image.frame)
      Object.assign(image, { score: match.score, box: match.box, polygon: match.polygon });
    const { editorElement, actions } = createSearchControls(collection, image, Boolean(match), frameSignal);
    replaceChildren(editorSlot, editorElement);
    replaceChildren(actionRow, actions);
    replaceChildren(summarySlot, createSummary(image));
    editorSlot.inert = actionRow.inert = false;
    notice.hidden = image.frame === frame;
    notice.textContent =
      `${formatFrame({ ...image, frame })} is blank or repeats an earlier one, so it is not searched. ` +
      `This is ${formatFrame(image)?.toLowerCase()}.`;
  }

  const selectFrame = (frame) => {
    onFrameChange(frame);
    editorSlot.closest("dialog").querySelector(".error-message").replaceChildren();
    showFrame(frame).catch(showError);
  };
  await showFrame(initialFrame);
  // A key with the search role cannot read `frame_count`.
  const pagedImage = { ...record, frame: initialFrame };
  const pager = formatFrame(pagedImage) && createFramePager(pagedImage, selectFrame);
  return { viewer: createElement("div.stack", pager?.element, editorSlot, notice), actionRow, summarySlot };
}

/** Returns the pane with the properties and metadata of `image`, and the actions that the key's role allows. */
function createInfoPane(collection, image, dialog, metadataElement, { actionRow, summarySlot = createSummary(image) }) {
  const { id, status } = image;
  const downloadOriginal = async () => downloadFile(id.split("/").at(-1), await collection.fetchOriginal(id));
  const deleteAndClose = async () => (await deleteImage(collection, image)) && dialog.close("discarded");
  const retryAndClose = async () => {
    await retryImages(collection, [id]);
    dialog.close();
  };
  // The duplicates view deletes only through the operation that verifies the kept image.
  const deleteControl =
    readRoute().view === "duplicates"
      ? createElement("a.button", { href: formatRoute({ collection: collection.name, open: id }) }, "Open in Images")
      : hasRole("write") && createButton("Delete", deleteAndClose, { iconName: "trash", kind: "plain.warning" });
  const tools = createElement(
    "div.row",
    hasRole("write") &&
      status === "failed" &&
      createButton("Retry", retryAndClose, { iconName: "retry", kind: "primary" }),
    hasRole("read") && image.sha256 && createButton("Download", downloadOriginal, { iconName: "download" }),
    deleteControl,
  );
  return createElement("div.stack.info-pane", actionRow, summarySlot, metadataElement, tools);
}

/**
 * Opens the details dialog of the route's image `open` at `openFrame`. `match` is its search result, if any, which is
 * the only data available to a key with the search role.
 */
export async function showDetails(collection, { open: id, openFrame = 0 }, match) {
  const body = createElement("div.details", createLoadingState("Loading…"));
  const dialog = openDialog("large", id, body);
  const signal = dialog.closeSignal;
  let dialogHash = location.hash;
  const onFrameChange = (frame) => {
    history.replaceState(history.state, "", formatRoute({ ...readRoute(), openFrame: frame }));
    dialogHash = location.hash;
  };
  dialog.addEventListener("close", () => location.hash === dialogHash && closeDetails());
  let shownImage, metadataSection;

  async function showImage(image, frame) {
    shownImage = image;
    metadataSection ??= createMetadataSection(collection, image, dialog);
    const isReady = (image.status ?? "ready") === "ready";
    const parts = isReady ? await createFrameViewer(collection, image, match, frame, { signal, onFrameChange }) : {};
    replaceChildren(body, parts.viewer, createInfoPane(collection, image, dialog, metadataSection.element, parts));
  }

  /** Applies the changes that another user has made. Unsaved edits stay on screen, even if the image is deleted. */
  async function refreshImage() {
    try {
      const image = await collection.getImage(id, signal);
      metadataSection.update(image.metadata);
      if (image.sha256 === shownImage?.sha256 && image.status === shownImage.status) return;
      // The box and the score of a search result refer to the previous file.
      match = undefined;
      collection.dispatchEvent(new Event("outdated"));
      await showImage(image, 0);
    } catch (error) {
      // Other errors are ignored: the next poll retries, and any user action reports the outage.
      if (error.status !== 404 || !shownImage) return;
      shownImage = undefined;
      collection.dispatchEvent(new CustomEvent("removed", { detail: [id] }));
      const notice = createErrorState("This image has been deleted", { message: "Someone deleted it just now." });
      replaceChildren(body, notice, dialog.hasUnsavedEdits() && metadataSection.element);
      await collection.refreshInfo().catch(() => {});
    }
  }

  try {
    await showImage(match && !hasRole("read") ? match : await collection.getImage(id, signal), openFrame);
    if (hasRole("read")) pollUntilAborted(signal, IMAGE_POLL_MS, refreshImage);
  } catch (error) {
    if (error.status === 404) collection.dispatchEvent(new Event("outdated"));
    if (!isAbortError(error)) replaceChildren(body, createErrorState("This image could not be opened", error));
  }
}
