// Display text and controls for the frames of a multi-frame file. The API counts frames from 0, and the page from 1.

import { createIconButton } from "./controls.js";
import { createElement } from "./dom.js";
import { formatNumber } from "./format.js";

const DOCUMENT_FORMAT_PATTERN = /^(pdf|tiff?)$/i;
const FRAMED_FORMAT_PATTERN = /^(gif|a?png|webp|avif|jxl|hei[cf]|hif)$/i;

/** Returns the format of `image`. A search result has no file fields, so the suffix of its id is used. */
function getFormat({ id, file }) {
  return file?.format ?? id.split(".").at(-1);
}

/** Returns whether `image` is a PDF or TIFF file, which has pages and which browsers cannot decode. */
export function isDocument(image) {
  return DOCUMENT_FORMAT_PATTERN.test(getFormat(image));
}

export function getFrameNoun(image) {
  return FRAMED_FORMAT_PATTERN.test(getFormat(image)) ? "Frame" : "Page";
}

/** Returns text such as "Page 3" for `image.frame`, or undefined if `image` is not known to have frames. */
export function formatFrame(image) {
  const { frame = 0, frame_count: frameCount } = image;
  const hasFrames = frame > 0 || (frameCount ? frameCount > 1 : /^pdf$/i.test(getFormat(image)));
  return hasFrames ? `${getFrameNoun(image)} ${formatNumber(frame + 1)}` : undefined;
}

/** Returns the id of `image`, followed by its frame if it has several. */
export function formatImageName(image) {
  return [image.id, formatFrame(image)?.toLowerCase()].filter(Boolean).join(", ");
}

/** Returns a map key that is unique for each frame of each image. */
export function getFrameKey({ id, frame = 0 }) {
  return `${frame} ${id}`;
}

/** Returns controls that select a frame of `image` and pass it to `onChange`. `image.frame_count` may be unknown. */
export function createFramePager(image, onChange) {
  const [noun, frameCount] = [getFrameNoun(image), image.frame_count];
  const input = createElement("input", {
    type: "number",
    min: 1,
    max: frameCount,
    required: true,
    onchange: () => input.reportValidity() && selectFrame(input.valueAsNumber - 1),
  });
  let currentFrame;
  const createStepButton = (iconName, label, step) =>
    createIconButton(iconName, `${label} ${noun.toLowerCase()}`, () => selectFrame(currentFrame + step), {
      kind: "plain",
    });
  const [previousButton, nextButton] = [createStepButton("left", "Previous", -1), createStepButton("right", "Next", 1)];

  function setFrame(frame) {
    currentFrame = frame;
    input.value = frame + 1;
    previousButton.ariaDisabled = frame === 0;
    nextButton.ariaDisabled = frame + 1 === frameCount;
  }

  function selectFrame(frame) {
    if (frame < 0 || frame >= (frameCount ?? Infinity) || frame === currentFrame) return;
    setFrame(frame);
    onChange(frame);
  }

  setFrame(image.frame ?? 0);
  const label = createElement("label.row.nowrap", noun, input, frameCount && `of ${formatNumber(frameCount)}`);
  return { element: createElement("div.row.centered.pager", previousButton, label, nextButton), setFrame };
}
