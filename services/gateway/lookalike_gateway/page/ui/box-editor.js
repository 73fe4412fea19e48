import { createButton } from "./controls.js";
import { clampValue, createElement } from "./dom.js";
import { formatDimensions } from "./format.js";
import { createFrame } from "./images.js";

const KEY_STEP_FRACTION = 0.04;
const KEY_DEBOUNCE_MS = 350;
const MIN_DRAG_PX = 8;
const ARROW_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const CORNERS = ["top.left", "top.right", "bottom.left", "bottom.right"];
const KEYBOARD_HELP = "Arrow keys move it, Shift and the arrow keys resize it, Delete removes it.";

/** Returns the box that has the two points as opposite corners. */
function createBoxFromCorners(firstCorner, secondCorner) {
  const [x, y] = [Math.min(firstCorner.x, secondCorner.x), Math.min(firstCorner.y, secondCorner.y)];
  return { x, y, width: Math.abs(firstCorner.x - secondCorner.x), height: Math.abs(firstCorner.y - secondCorner.y) };
}

/** An image on which pointer or keyboard input edits a box, in pixels of an original of dimensions `size`. */
class BoxEditor {
  #box;
  #debounceTimer;

  constructor(imageElement, size, onChange) {
    this.size = size;
    this.onChange = onChange;
    const handles = CORNERS.map((corner) => createElement(`span.handle.${corner}`));
    const attributes = {
      role: "application",
      tabindex: 0,
      hidden: true,
      onkeydown: (event) => this.#handleKeyDown(event),
    };
    this.boxElement = createElement("div.selection-box", attributes, handles);
    this.maskElement = createElement("div.mask", { hidden: true });
    this.element = createFrame(size, imageElement, createElement("div.mask-clip", this.maskElement), this.boxElement);
    this.element.classList.add("editable");
    this.element.addEventListener("pointerdown", (event) => this.#handlePointerDown(event));
  }

  get box() {
    return this.#box;
  }

  set box(box) {
    clearTimeout(this.#debounceTimer);
    this.#box = box;
    this.boxElement.hidden = this.maskElement.hidden = !box;
    if (!box) return;
    const { width, height } = this.size;
    const fractions = { x: box.x / width, y: box.y / height, width: box.width / width, height: box.height / height };
    for (const [name, fraction] of Object.entries(fractions))
      this.element.style.setProperty(`--${name}`, `${100 * fraction}%`);
    this.boxElement.ariaLabel = `Box of ${formatDimensions(box)} at ${box.x}, ${box.y}. ${KEYBOARD_HELP}`;
  }

  /** Removes the box, or creates a centered one if there is none. */
  toggleBox() {
    const [x, y] = [Math.floor(this.size.width / 4), Math.floor(this.size.height / 4)];
    this.box = this.box ? undefined : { x, y, width: this.size.width - 2 * x, height: this.size.height - 2 * y };
    this.boxElement.focus();
    this.onChange(this.box);
  }

  /** Returns `box` translated by (`dx`, `dy`) and clamped to the image. */
  #translateBox(box, dx, dy) {
    const x = clampValue(box.x + dx, 0, this.size.width - box.width);
    return { ...box, x, y: clampValue(box.y + dy, 0, this.size.height - box.height) };
  }

  /** Returns the pointer position of `event` in pixels of the original image. */
  #getImagePoint(event) {
    const bounds = this.element.getBoundingClientRect();
    return {
      x: Math.round(clampValue((event.clientX - bounds.x) / bounds.width, 0, 1) * this.size.width),
      y: Math.round(clampValue((event.clientY - bounds.y) / bounds.height, 0, 1) * this.size.height),
    };
  }

  /** Returns the function that maps a pointer position to a box, for the drag that `event` starts. */
  #createDragMapper(event) {
    const [box, start, classes] = [this.box, this.#getImagePoint(event), event.target.classList];
    if (event.target === this.boxElement)
      return (point) => this.#translateBox(box, point.x - start.x, point.y - start.y);
    if (!classes.contains("handle")) return (point) => createBoxFromCorners(start, point);
    const x = classes.contains("left") ? box.x + box.width : box.x;
    const y = classes.contains("top") ? box.y + box.height : box.y;
    return (point) => createBoxFromCorners({ x, y }, point);
  }

  /** Tracks the drag that `downEvent` starts, and calls `onChange` if it ends with a new, non-empty box. */
  #handlePointerDown(downEvent) {
    if (downEvent.button !== 0 || !downEvent.isPrimary) return;
    const [initialBox, getBoxAt, dragController] = [this.box, this.#createDragMapper(downEvent), new AbortController()];
    const addDragListener = (type, listener) =>
      this.element.addEventListener(type, (event) => event.isPrimary && listener(event), {
        signal: dragController.signal,
      });
    this.element.setPointerCapture(downEvent.pointerId);
    addDragListener("pointermove", (moveEvent) => {
      const exceedsThreshold =
        Math.hypot(moveEvent.clientX - downEvent.clientX, moveEvent.clientY - downEvent.clientY) >= MIN_DRAG_PX;
      if (exceedsThreshold || this.box !== initialBox) this.box = getBoxAt(this.#getImagePoint(moveEvent));
    });
    addDragListener("pointercancel", () => {
      this.box = initialBox;
    });
    addDragListener("lostpointercapture", () => {
      dragController.abort();
      if (this.box === initialBox) return;
      if (this.box.width && this.box.height) this.onChange(this.box);
      else this.box = initialBox;
    });
  }

  /** Moves, resizes or removes the box. Arrow keys call `onChange` after `KEY_DEBOUNCE_MS`. */
  #handleKeyDown(event) {
    if (["Delete", "Backspace"].includes(event.key)) return this.toggleBox();
    if (!(event.key in ARROW_DIRECTIONS) || event.altKey || event.metaKey) return;
    event.preventDefault();
    const [box, { width, height }] = [this.box, this.size];
    const [stepX, stepY] = [Math.ceil(width * KEY_STEP_FRACTION), Math.ceil(height * KEY_STEP_FRACTION)];
    const [dx, dy] = [ARROW_DIRECTIONS[event.key][0] * stepX, ARROW_DIRECTIONS[event.key][1] * stepY];
    const resizedBox = {
      ...box,
      width: clampValue(box.width + dx, Math.min(stepX, box.width), width - box.x),
      height: clampValue(box.height + dy, Math.min(stepY, box.height), height - box.y),
    };
    this.box = event.shiftKey ? resizedBox : this.#translateBox(box, dx, dy);
    this.#debounceTimer = setTimeout(() => this.element.isConnected && this.onChange(this.box), KEY_DEBOUNCE_MS);
  }
}

/** Returns a `BoxEditor` with its container, help text and toggle button. */
export function createBoxEditorPanel(imageElement, size, onChange) {
  const editor = new BoxEditor(imageElement, size, (box) => {
    setBox(box);
    if (!box && document.activeElement === editor.boxElement) toggleButton.focus();
    onChange(box);
  });
  const toggleButton = createButton("", () => editor.toggleBox(), { iconName: "box" });
  const helpText = createElement("small");

  function setBox(box) {
    editor.box = box;
    toggleButton.lastChild.textContent = box ? "Remove the box" : "Draw a box";
    helpText.textContent = box ? `${formatDimensions(box)} pixels` : "or drag on the picture";
  }

  setBox(undefined);
  const viewport = createElement("div.image-viewport", editor.element);
  return {
    editor,
    viewport,
    setBox,
    element: createElement("div.box-editor", viewport, createElement("div.row", toggleButton, helpText)),
  };
}
