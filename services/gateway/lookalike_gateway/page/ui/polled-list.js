import { pollUntilAborted } from "../api/http.js";
import { isAbortError } from "./controls.js";
import { createElement, reconcileChildren, replaceChildren } from "./dom.js";

const POLL_INTERVAL_MS = 1500;
const MAX_LISTED_FAILURES = 100;

/**
 * Resolves to `{element, reload}` for a list of named items that is fetched periodically until `signal` aborts.
 * `createCard(name, reload)` returns `{element, update(item)}`. Cards are updated in place, so they keep the focus.
 */
export async function createPolledList({ label, fetchItems, createCard, emptyState, signal }) {
  const list = createElement("ul.stack", { "aria-label": label });
  const errorElement = createElement("p.error-message", { role: "alert" });
  let [cards, lastRequestNumber] = [new Map(), 0];

  async function reload() {
    const requestNumber = ++lastRequestNumber;
    const items = await fetchItems();
    if (requestNumber !== lastRequestNumber) return;
    cards = new Map(items.map(({ name }) => [name, cards.get(name) ?? createCard(name, reload)]));
    for (const item of items) {
      const [card, renderKey] = [cards.get(item.name), JSON.stringify(item)];
      if (card.renderKey !== renderKey) card.update(item);
      card.renderKey = renderKey;
    }
    reconcileChildren(
      list,
      [...cards.values()].map((card) => card.element),
    );
    emptyState.hidden = items.length > 0;
    errorElement.textContent = "";
  }

  await reload();
  pollUntilAborted(signal, POLL_INTERVAL_MS, () => reload().catch((error) => showPollError(errorElement, error)));
  return { element: createElement("div.stack", errorElement, list, emptyState), reload };
}

/** Shows `error` in the alert `element`. An unchanged message is not set again, which would announce it again. */
export function showPollError(element, error) {
  const message = `This may be out of date. ${error.message}`;
  if (!isAbortError(error) && element.textContent !== message) element.textContent = message;
}

/** Returns a disclosure that lists `{id, error}` failures. It stays open across calls of `update`. */
export function createFailureList(...actions) {
  const [summary, list, remainderNote] = [createElement("summary"), createElement("ul"), createElement("small")];
  const element = createElement(
    "details.failures",
    summary,
    createElement("div.stack", list, remainderNote, createElement("div.row", actions)),
  );

  function update(summaryText, totalCount, failures) {
    const listedFailures = failures.slice(0, MAX_LISTED_FAILURES);
    element.hidden = !totalCount;
    summary.textContent = summaryText;
    replaceChildren(
      list,
      listedFailures.map(({ id, error }) =>
        createElement("li", createElement("b", id), createElement("p.muted", error)),
      ),
    );
    remainderNote.hidden = listedFailures.length >= totalCount;
    remainderNote.textContent = `These are the first ${listedFailures.length}.`;
  }

  return { element, update };
}
