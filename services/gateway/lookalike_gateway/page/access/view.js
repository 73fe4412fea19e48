import { deleteWebhook, listKeys, listWebhooks, revokeKey } from "../api/access.js";
import { pollUntilAborted } from "../api/http.js";
import { getCurrentKey, isGlobalAdmin } from "../api/session.js";
import { formatFilter } from "../filter/conditions.js";
import { createDefinitionList } from "../library/metadata.js";
import { createButton, createIconButton, showToast } from "../ui/controls.js";
import { confirmAction, confirmDeletion } from "../ui/dialog.js";
import { createElement, reconcileChildren } from "../ui/dom.js";
import { formatDateTime, formatNumber } from "../ui/format.js";
import { showPollError } from "../ui/polled-list.js";
import { openKeyDialog, OPTION_LABELS } from "./key-form.js";
import { openWebhookDialog } from "./webhook-form.js";

const POLL_INTERVAL_MS = 15_000;
const MAX_CARDS = 50;
const MIN_SEARCHABLE_COUNT = 6;

/** Rethrows `error`, unless it says that another user has already deleted the item. */
function ignoreNotFound(error) {
  if (error.status !== 404) throw error;
}

function createCard(title, tagText, action, properties, notice) {
  const tag = tagText && createElement("span.tag", tagText);
  const heading = createElement("div.row.nowrap", createElement("h3.grow", title, " ", tag), action);
  return createElement("li.card.stack.padded", heading, notice, createDefinitionList(properties));
}

function createKeyCard(key, reload) {
  const [name, isCurrent] = [key.name || key.id, key.id === getCurrentKey().id];

  async function confirmRevocation() {
    const consequence = [
      isCurrent ? "You are signed in with it, so you will be signed out." : "Whatever uses it stops working at once.",
      key.role === "admin" && " So do the sign-in links that it has issued, and their keys.",
    ];
    if (!(await confirmAction(`Revoke ${name}?`, consequence, "Revoke"))) return;
    await revokeKey(key.id).catch(ignoreNotFound);
    showToast(`Revoked ${name}.`);
    await reload();
  }

  const action = createButton("Revoke", confirmRevocation, { kind: "plain.warning", "aria-label": `Revoke ${name}` });
  return createCard(name, isCurrent && "This browser", action, [
    ["Role", key.role],
    ["Collection", key.collection ?? "All collections"],
    [OPTION_LABELS.origins, key.origins?.join("\n")],
    [OPTION_LABELS.filter, key.filter && formatFilter(key.filter)],
    [OPTION_LABELS.fields, key.fields && (key.fields.join(", ") || "None")],
    ["Web addresses", key.role === "search" && key.allow_urls ? "May search by them" : null],
    [OPTION_LABELS.requests_per_minute, key.requests_per_minute && formatNumber(key.requests_per_minute)],
    ["Created", key.created_at && formatDateTime(key.created_at)],
    [OPTION_LABELS.expires_at, key.expires_at && formatDateTime(key.expires_at)],
  ]);
}

function createWebhookCard({ id, url, events, collection, disabled }, reload) {
  async function confirmWebhookDeletion() {
    const consequence = `${url} gets no more events, including those that are waiting to be sent.`;
    if (!(await confirmDeletion("Delete this webhook?", consequence))) return;
    await deleteWebhook(id).catch(ignoreNotFound);
    showToast("Deleted the webhook.");
    await reload();
  }

  const action = createIconButton("trash", `Delete the webhook ${url}`, confirmWebhookDeletion);
  const disabledText = "The receiver asked for no more events. To resume, delete this webhook and make it again.";
  const properties = [
    ["Events", events.join(", ")],
    ["Collection", collection ?? "All collections"],
  ];
  return createCard(
    url,
    disabled && "Disabled",
    action,
    properties,
    disabled && createElement("p.notice", disabledText),
  );
}

/** Resolves to the section that lists the items of one kind, the newest first, until `signal` aborts. */
async function createSection({ title, noun, helpText, fetchItems, createItemCard, openCreateDialog }, signal) {
  const list = createElement("ul.access-cards", { "aria-label": title });
  const [summary, errorElement] = [createElement("p.muted"), createElement("p.error-message", { role: "alert" })];
  const searchLabel = `Find a ${noun}`;
  const searchInput = createElement("input", { type: "search", "aria-label": searchLabel, placeholder: searchLabel });
  let [items, cards, lastRequestNumber] = [[], new Map(), 0];

  function renderCards() {
    const searchText = searchInput.value.trim().toLowerCase();
    const matchingItems = items.filter(({ id, name, url, collection }) =>
      [id, name, url, collection].some((text) => text?.toLowerCase().includes(searchText)),
    );
    const getCardEntry = (item) => {
      const renderKey = JSON.stringify(item);
      return [renderKey, cards.get(renderKey) ?? createItemCard(item, reloadItems)];
    };
    cards = new Map(matchingItems.slice(0, MAX_CARDS).map(getCardEntry));
    reconcileChildren(list, [...cards.values()]);
    searchInput.hidden = items.length < MIN_SEARCHABLE_COUNT && !searchText;
    summary.hidden = cards.size > 0 && cards.size === matchingItems.length;
    summary.textContent = cards.size
      ? `These are the newest ${cards.size} of ${formatNumber(matchingItems.length)}.`
      : `No ${noun}s ${searchText ? "match" : "yet"}.`;
  }

  async function reloadItems() {
    const requestNumber = ++lastRequestNumber;
    const currentItems = await fetchItems(signal);
    if (requestNumber !== lastRequestNumber) return;
    items = currentItems.toReversed();
    errorElement.textContent = "";
    renderCards();
  }

  searchInput.addEventListener("input", renderCards);
  await reloadItems();
  pollUntilAborted(signal, POLL_INTERVAL_MS, () => reloadItems().catch((error) => showPollError(errorElement, error)));
  const heading = createElement(
    "div.row",
    createElement("h2.grow", title),
    createButton(`New ${noun}`, () => openCreateDialog(reloadItems), { iconName: "add" }),
  );
  const help = createElement("p.muted", helpText);
  return createElement("section.stack.access", heading, help, errorElement, searchInput, list, summary);
}

const SECTIONS = [
  {
    title: "Keys",
    noun: "key",
    helpText:
      "A key lets a program, a shop's pages or a person use Lookalike. The server's own admin key is not listed.",
    fetchItems: listKeys,
    createItemCard: createKeyCard,
    openCreateDialog: openKeyDialog,
  },
  {
    title: "Webhooks",
    noun: "webhook",
    helpText: "A webhook tells another service when images are ready, have failed, or match a watch.",
    fetchItems: listWebhooks,
    createItemCard: createWebhookCard,
    openCreateDialog: openWebhookDialog,
  },
];

/** Resolves to the view that lists, creates and deletes API keys and webhooks. */
export async function createAccessView({ signal }) {
  if (!isGlobalAdmin()) throw new Error("Managing keys and webhooks needs an admin key for all collections.");
  const title = "Keys and webhooks";
  const sections = await Promise.all(SECTIONS.map((section) => createSection(section, signal)));
  const toolbar = createElement("div.toolbar", createElement("h1", title));
  return { element: createElement("div.page.narrow", toolbar, sections), title };
}
