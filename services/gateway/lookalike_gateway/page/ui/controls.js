import { createElement } from "./dom.js";
import { createIcon } from "./icons.js";

const TOAST_DURATION_MS = 6000;
const NAME_RULE = "Letters, digits, dots, hyphens and underscores, starting with a letter or a digit.";

/** Shows `message` temporarily, replacing the previous toast. `kind` is `note` or `error`. */
export function showToast(message, kind = "note") {
  const element = createElement(`p.toast.${kind}`, message);
  document.getElementById("toasts").replaceChildren(element);
  setTimeout(() => element.remove(), kind === "error" ? 2 * TOAST_DURATION_MS : TOAST_DURATION_MS);
}

export function isAbortError(error) {
  return error.name === "AbortError";
}

/** Shows `error` in the topmost open dialog, which would cover a toast, or else as a toast. */
export function showError(error) {
  if (isAbortError(error)) return;
  const errorElement = [...document.querySelectorAll("dialog[open] > .error-message")].at(-1);
  if (errorElement) errorElement.textContent = error.message;
  else showToast(error.message, "error");
}

/** Returns a listener that runs `action`, ignores events until it settles, and reports its error. */
export function createActionListener(action) {
  return async (event) => {
    const element = event.currentTarget;
    if (event.type === "submit") event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    try {
      await action(event);
    } catch (error) {
      showError(error);
    } finally {
      element.ariaBusy = null;
    }
  };
}

/** Returns a button that runs `action`. `kind` holds its CSS classes, separated by dots. */
export function createButton(label, action, { iconName, kind = "plain", ...attributes } = {}) {
  const onclick = createActionListener(action);
  return createElement(
    `button.${kind}`,
    { type: "button", onclick, ...attributes },
    iconName && createIcon(iconName),
    createElement("span", label),
  );
}

/** Returns an icon-only button. `label` is its accessible name and default tooltip. */
export function createIconButton(iconName, label, action, { kind = "borderless", ...attributes } = {}) {
  const onclick = createActionListener(action);
  return createElement(
    `button.round.${kind}`,
    { type: "button", "aria-label": label, title: label, onclick, ...attributes },
    createIcon(iconName),
  );
}

/** Returns `menuButton` with a popover that contains `items`. */
export function createMenu(menuButton, ...items) {
  const list = createElement("div.menu", { popover: true, onclick: () => list.hidePopover() }, items);
  menuButton.popoverTargetElement = list;
  return createElement("div", menuButton, list);
}

/** Returns `control` with its `label` and optional `hint`. */
export function createField(label, control, hint) {
  return createElement("label.field", createElement("span", label), control, hint && createElement("small", hint));
}

/** Returns a labeled input for the name of a collection, watch or source. `attributes` override the input's. */
export function createNameField(label = "Name", hint = NAME_RULE, attributes = {}) {
  const input = createElement("input", {
    name: "name",
    required: true,
    pattern: "[A-Za-z0-9][A-Za-z0-9._\\-]*",
    maxlength: 100,
    title: NAME_RULE,
    autofocus: true,
    autocomplete: "off",
    ...attributes,
  });
  return createField(label, input, hint);
}

/** Returns a labeled input whose `type` is `checkbox` or `radio`. */
export function createChoice(type, name, value, label, hint, checked) {
  return createElement(
    "label.choice",
    createElement("input", { type, name, value, checked }),
    createElement("span", createElement("b", label), createElement("small", hint)),
  );
}

/** Returns the placeholder for a view without content. */
export function createEmptyState(iconName, title, helpText, ...actions) {
  return createElement(
    "div.empty",
    createIcon(iconName),
    createElement("h2", title),
    createElement("p", helpText),
    createElement("div.row", actions),
  );
}

/** Returns an alert that shows `error.message`, with a retry button if `retry` is a function. */
export function createErrorState(title, error, retry, ...actions) {
  const retryButton = retry && createButton("Try again", retry, { iconName: "retry" });
  const element = createEmptyState("alert", title, error.message, retryButton, actions);
  element.role = "alert";
  return element;
}

/** Returns a spinner with `message`. */
export function createLoadingState(message) {
  return createElement("p.loading", createElement("span.spinner"), message);
}
