// The header's search field. Its elements outlive each view, so that navigation does not discard typed text.

import { hasRole } from "../api/session.js";
import { openReindexDialog } from "../library/reindex.js";
import { createSearchRoute, hasExample, isSearchRoute, navigateTo, readRoute, updateRoute } from "../route.js";
import { createActionListener, createButton, createIconButton } from "../ui/controls.js";
import { createElement, replaceChildren } from "../ui/dom.js";
import { createIcon } from "../ui/icons.js";
import { chooseExampleFile } from "./files.js";
import { METHODS } from "./query.js";

const MAX_TEXT_LENGTH = 2000;
const EMPTY_TEXT_MESSAGE = "Type a few words that describe the pictures to find.";
const LONG_TEXT_MESSAGE = "That text is too long. Shorten it to a sentence or two.";

let activeCollection, lastRouteKey;

const messageElement = createElement("div.error-message.row", { id: "search-error", role: "alert" });
const input = createElement("input", {
  type: "search",
  dir: "auto",
  autocomplete: "off",
  "aria-label": "Search by text",
  "aria-describedby": messageElement.id,
});
const form = createElement(
  "form.search-field",
  { role: "search", onsubmit: createActionListener(submitText) },
  createElement(
    "div.search-bar",
    input,
    createIconButton("images", "Search by a picture", chooseExampleFile),
    createElement("button.round.borderless", { "aria-label": "Search by these words" }, createIcon("search")),
  ),
  messageElement,
);

/** Shows `message` and an optional `actionButton` below the field, or clears them if `message` is undefined. */
function setMessage(message, actionButton) {
  replaceChildren(messageElement, message && createElement("span", message), actionButton);
  input.ariaInvalid = message ? "true" : null;
}

/** Shows `message`, with a button that reindexes with `model` if the key has the admin role. */
function showReindexMessage(message, buttonLabel, model) {
  if (!hasRole("admin")) return setMessage(`${message} Ask an admin to start one.`);
  setMessage(
    message,
    createButton(buttonLabel, () => openReindexDialog(activeCollection, model)),
  );
}

function showMissingModelMessage() {
  const message = "This collection cannot be searched by text yet.";
  if (activeCollection.info.reindexing) setMessage(`${message} A reindex is running: try again when it ends.`);
  else showReindexMessage(`${message} A reindex adds text search.`, "Add text search", "clip");
}

export function clearTextError() {
  setMessage(undefined);
}

/** Shows the search's `error` below the field if its text caused it, and returns whether it did. */
export function showTextError({ status, message }) {
  const matchesError = (expectedStatus, pattern) => status === expectedStatus && pattern.test(message);
  if (matchesError(409, /search by `text`/)) showMissingModelMessage();
  else if (matchesError(422, /text is empty/)) setMessage(EMPTY_TEXT_MESSAGE);
  else if (matchesError(422, /text has .* limit|text\b.* at most 2000 characters/)) setMessage(LONG_TEXT_MESSAGE);
  else if (matchesError(422, /supports only English/))
    showReindexMessage(
      "This collection reads only English. A reindex with the multilingual model adds other languages.",
      "Add other languages",
      "siglip2",
    );
  else return false;
  return true;
}

/** Searches by the field's text, with the current example if there is one. Empty text removes the route's text. */
async function submitText() {
  const [route, text] = [readRoute(), input.value.trim()];
  if (!text) {
    if (!route.text) return setMessage(EMPTY_TEXT_MESSAGE);
    if (hasExample(route)) return updateRoute({ text: undefined });
    return navigateTo({ collection: route.collection, filter: route.filter });
  }
  if ([...text].length > MAX_TEXT_LENGTH) return setMessage(LONG_TEXT_MESSAGE);
  if (!activeCollection.info.model) await activeCollection.refreshInfo();
  if (!activeCollection.info.model) return showMissingModelMessage();
  // The on-screen keyboard would cover the results.
  if (matchMedia("(pointer: coarse)").matches) input.blur();
  const method = METHODS[route.method]?.acceptsText ? route.method : undefined;
  if (!isSearchRoute(route)) navigateTo(createSearchRoute({ text, method }));
  else if (hasExample(route)) updateRoute({ text, method });
  // Without an example, the labels refer to the previous text.
  else if (text !== route.text) updateRoute({ text, method, labels: [], limit: undefined });
  // Submitting the route's text again changes no route, and retries its search.
  if (text === route.text) activeCollection.dispatchEvent(new Event("resubmitted"));
}

function updatePlaceholder() {
  if (!activeCollection.info.model) input.placeholder = "A reindex adds text search";
  else input.placeholder = hasExample(readRoute()) ? "Add words to this picture" : "Describe or drop a picture";
}

function handleMethodsChange({ target }) {
  if (target !== activeCollection) return;
  updatePlaceholder();
  clearTextError();
}

/** Binds the field to `collection`, and returns its form element. */
export function bindSearchField(collection) {
  activeCollection = collection;
  collection.addEventListener("methods", handleMethodsChange);
  updatePlaceholder();
  return form;
}

/** Shows the text of `route`. Unsubmitted text stays until the route's collection, example or text changes. */
export function syncSearchField({ collection, id, file, text = "" }) {
  const routeKey = JSON.stringify([collection, id, file, text]);
  if (routeKey === lastRouteKey) return;
  lastRouteKey = routeKey;
  input.value = text;
  clearTextError();
}

export function isSearchFieldFocused() {
  return document.activeElement === input;
}

export function focusSearchField() {
  input.focus({ preventScroll: true });
}
