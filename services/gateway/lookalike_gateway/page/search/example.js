import { hasRole } from "../api/session.js";
import { openDetails, readRoute, updateRoute } from "../route.js";
import { createBoxEditorPanel } from "../ui/box-editor.js";
import { createButton, createIconButton, createLoadingState, isAbortError } from "../ui/controls.js";
import { openDialog } from "../ui/dialog.js";
import { createElement, replaceChildren } from "../ui/dom.js";
import { createFramePager, formatImageName } from "../ui/frames.js";
import { createFullSizeImage, createThumbnail, loadBlob } from "../ui/images.js";
import { createTruncatedId } from "../ui/tile.js";
import { loadStoredFile } from "./files.js";

// An example is `{name, file, loadPreview(frame)}`, where `file` is absent for an image of the collection.
// `loadPreview` resolves to `{name, size, frameCount, createImage(fullSizeSignal)}`.

/** Resolves to the example for the file stored under `token`, or to undefined if there is none. */
async function loadFileExample(collection, token, signal) {
  const file = await loadStoredFile(token);
  if (!file) return undefined;
  let cachedFrame, previewPromise;

  async function fetchPreview(frame) {
    const { width, height, frameCount, blob } = await collection.fetchPreview(file, frame, signal);
    const createImage = () => {
      const element = createElement("img", { alt: file.name, draggable: "false" });
      loadBlob(element, blob).catch(() => {});
      return element;
    };
    return { name: file.name, size: { width, height }, frameCount, createImage };
  }

  function loadPreview(frame = 0) {
    if (frame === cachedFrame) return previewPromise;
    cachedFrame = frame;
    previewPromise = fetchPreview(frame);
    previewPromise.catch(() => {
      cachedFrame = undefined;
    });
    return previewPromise;
  }

  return { name: file.name, file, loadPreview };
}

/** Resolves to the example for `frame` of image `id`. */
async function loadStoredExample(collection, { id, frame }, signal) {
  const record = await collection.getImage(id, signal);
  const image = frame ? { ...record, ...(await collection.fetchFrame(id, frame, signal)) } : record;
  const { width, height } = image;
  const createImage = (fullSizeSignal) =>
    fullSizeSignal ? createFullSizeImage(collection, image, fullSizeSignal) : createThumbnail(collection, image, id);
  const preview = { name: formatImageName(image), size: width && { width, height }, createImage };
  return { name: preview.name, loadPreview: async () => preview };
}

/** Resolves to the example of `route`, or to undefined if its file is not stored in this browser. */
export function loadExample(collection, route, signal) {
  return route.id ? loadStoredExample(collection, route, signal) : loadFileExample(collection, route.file, signal);
}

/** Opens a box editor on the full-size image of `preview`. */
function openExampleDialog(preview) {
  const dialog = openDialog("large", preview.name);
  const { editor, element, setBox } = createBoxEditorPanel(
    preview.createImage(dialog.closeSignal),
    preview.size,
    () => {},
  );
  const submitBox = () => {
    dialog.close();
    updateRoute({ box: editor.box });
  };
  setBox(readRoute().box);
  element.lastChild.append(createButton("Search", submitBox, { iconName: "search", kind: "primary.align-end" }));
  dialog.append(element);
}

/** Returns a panel of the size of a box editor that shows `content`, and whose box can only be removed. */
function createPlaceholderPanel(content, ...actions) {
  const removeButton = createButton("Remove the box", () => updateRoute({ box: undefined }), { iconName: "box" });
  const element = createElement(
    "div.box-editor",
    createElement("div.image-viewport.plain", content),
    createElement("div.row", removeButton, actions),
  );
  const setBox = (box) => {
    removeButton.hidden = !box;
  };
  return { element, setBox };
}

/** Removes the example, its box and its frame from the route, which leaves a search by text. */
export function removeExample() {
  updateRoute({ id: undefined, file: undefined, box: undefined, frame: undefined });
}

/** Returns the sidebar section that shows `example` and edits its box. */
export function createExamplePanel(example, route) {
  const [editorSlot, pagerSlot] = [createElement("div"), createElement("div")];
  const enlargeExample = async () => openExampleDialog(await example.loadPreview(readRoute().frame));
  const enlargeButton = createIconButton("enlarge", "Enlarge the example", enlargeExample);
  const removeButton = createIconButton("close", "Remove the example", removeExample);
  const heading = createElement(
    "div.row.nowrap",
    createTruncatedId("h2.grow", example.name),
    enlargeButton,
    route.id &&
      hasRole("read") &&
      createIconButton("info", "Details of the example", () => openDetails(route.id, route.frame)),
    removeButton,
  );
  let currentFrame, editorPanel, pager;

  function showPanel(panel) {
    editorPanel = panel;
    panel.setBox(readRoute().box);
    enlargeButton.hidden = !panel.editor;
    replaceChildren(editorSlot, panel.element);
  }

  function showPreview({ size, frameCount, createImage }) {
    showPanel(
      size
        ? createBoxEditorPanel(createImage(), size, (box) => updateRoute({ box }))
        : createPlaceholderPanel(createElement("p.muted", "This image is not ready.")),
    );
    if (pager || !(frameCount > 1)) return;
    const fileImage = { id: example.name, frame: currentFrame, frame_count: frameCount };
    // A box belongs to the frame on which it was drawn.
    pager = createFramePager(fileImage, (frame) => updateRoute({ frame, box: undefined }));
    pagerSlot.append(pager.element);
  }

  /** Loads and shows `frame`, unless another frame is selected meanwhile. */
  async function showFrame(frame) {
    currentFrame = frame;
    showPanel(createPlaceholderPanel(createLoadingState("Loading…")));
    try {
      const preview = await example.loadPreview(frame);
      if (frame === currentFrame) showPreview(preview);
    } catch (error) {
      if (frame !== currentFrame || isAbortError(error)) return;
      const retryButton = createButton("Load again", () => showFrame(frame), { iconName: "retry" });
      const firstPageButton = frame > 0 && createButton("First page", () => updateRoute({ frame: undefined }));
      const note = createElement("p.muted", "The picture could not be shown.");
      showPanel(createPlaceholderPanel(note, retryButton, firstPageButton));
    }
  }

  const applyRoute = ({ box, frame = 0, text }) => {
    if (frame !== currentFrame) showFrame(frame);
    editorPanel.setBox(box);
    pager?.setFrame(frame);
    removeButton.hidden = !text;
  };
  return { element: createElement("section.example", heading, editorSlot, pagerSlot), applyRoute };
}
