import { Collection } from "./api/collection.js";
import { findCollection, listCollections } from "./api/collections.js";
import { canCreateCollections, hasRole } from "./api/session.js";
import { createModelChoice } from "./library/reindex.js";
import { formatRoute, navigateTo } from "./route.js";
import { METHODS } from "./search/query.js";
import {
  createButton,
  createChoice,
  createEmptyState,
  createActionListener,
  createIconButton,
  createNameField,
  showError,
  showToast,
} from "./ui/controls.js";
import { confirmDeletion, openDialog } from "./ui/dialog.js";
import { createElement, observeFirstIntersection, replaceChildren } from "./ui/dom.js";
import { formatCount, formatNumber } from "./ui/format.js";
import { createIcon } from "./ui/icons.js";
import { createThumbnail } from "./ui/images.js";
import { deleteUnstoredList } from "./upload/outcomes.js";

const PAGE_SIZE = 48;
const MIN_SEARCHABLE_COUNT = 9;
const DESCRIPTORS = ["regions", "semantic", "sectors", "wavelet"];

/** Opens the form that creates a collection. */
function openCreateDialog() {
  async function submitForm(event) {
    const form = new FormData(event.target);
    const [name, descriptors, model] = [form.get("name"), form.getAll("descriptors"), form.get("model")];
    if (await findCollection(name)) throw new Error(`“${name}” exists already. Choose another name.`);
    if (!descriptors.length) throw new Error("Choose at least one method.");
    if (model && !descriptors.includes("semantic"))
      throw new Error(`Multilingual search needs the method “${METHODS.semantic.label}”. Choose it under Options.`);
    await Collection.getByName(name).createCollection({
      // Without `descriptors`, a later reindex adds any new default descriptor.
      descriptors: descriptors.length < DESCRIPTORS.length ? descriptors : undefined,
      model,
      detail: form.get("detail"),
    });
    navigateTo({ collection: name });
  }

  const methodChoices = DESCRIPTORS.map((name) =>
    createChoice("checkbox", "descriptors", name, METHODS[name].label, METHODS[name].hint, true),
  );
  const detailChoice = createChoice(
    "checkbox",
    "detail",
    "high",
    "High detail",
    "Finds small things in large scans. Slower to add.",
  );
  const options = createElement(
    "details",
    createElement("summary", "Options"),
    createElement("fieldset", createElement("legend", "Methods"), methodChoices),
    detailChoice,
  );
  const actions = createElement("div.row.end", createElement("button.primary", "Create"));
  openDialog(
    "small",
    "New collection",
    createElement(
      "form.stack",
      { onsubmit: createActionListener(submitForm) },
      createNameField(),
      createModelChoice(false),
      options,
      actions,
    ),
  );
}

/** Returns a preview that loads up to four thumbnails when it enters the viewport. */
function createCover(collection, { ready: readyCount }, signal) {
  const element = createElement("div.cover", createIcon("images"));
  if (readyCount && hasRole("read")) {
    const showImages = ({ images }) =>
      replaceChildren(
        element,
        images.map((image) => createThumbnail(collection, image)),
      );
    // Errors are ignored, because the cover is decorative.
    observeFirstIntersection(element, signal, () =>
      collection.listImages({ status: "ready", limit: 4 }, signal).then(showImages, () => {}),
    );
  }
  return element;
}

/** Returns the list item for one collection. `onDeleted` runs after its deletion. */
function createCard({ name, counts }, signal, onDeleted) {
  const collection = Collection.getByName(name);
  const totalText = formatCount(counts.ready + counts.queued + counts.failed, "image");
  const countTexts = [
    formatCount(counts.ready, "image"),
    counts.queued && `${formatNumber(counts.queued)} waiting`,
    counts.failed && `${formatNumber(counts.failed)} failed`,
  ];

  async function deleteCollection() {
    const consequence = `The collection and its ${totalText} will be deleted for good, with its own keys and webhooks.`;
    if (!(await confirmDeletion(`Delete ${name}?`, consequence))) return;
    // Another user may have deleted it already.
    if (await findCollection(name)) await collection.deleteCollection();
    deleteUnstoredList(collection);
    showToast(`Deleted ${name}.`);
    await onDeleted(card);
  }

  const caption = createElement(
    "div.caption",
    createElement("h2", name),
    createElement("p.muted", countTexts.filter(Boolean).join(" · ")),
  );
  const card = createElement(
    "li.card.collection",
    createElement("a", { href: formatRoute({ collection: name }) }, createCover(collection, counts, signal), caption),
    hasRole("admin") && createIconButton("trash", `Delete the collection ${name}`, deleteCollection),
  );
  return card;
}

/** Resolves to the view that lists the collections a page at a time, and finds them by the start of their names. */
export async function createCollectionsView({ signal }) {
  const createNewButton = () =>
    canCreateCollections() && createButton("New collection", openCreateDialog, { iconName: "add", kind: "primary" });
  const searchInput = createElement("input.collection-search", {
    type: "search",
    "aria-label": "Find a collection",
    placeholder: "Name starts with…",
    autocapitalize: "off",
    maxlength: 100,
    hidden: true,
    oninput: () => loadPage().catch(showError),
  });
  const [list, statusElement] = [createElement("ul.collections"), createElement("div")];
  const tools = createElement("div.row.align-end", createNewButton());
  const moreRow = createElement(
    "div.row.centered",
    createButton("Show more", () => loadPage(nextCursor)),
  );
  let nextCursor, requestController;

  function createNoCollectionsState(prefix) {
    if (prefix) return createEmptyState("search", `No name starts with “${prefix}”`, "Capital letters matter.");
    const helpText = canCreateCollections()
      ? "A collection is a set of images that are searched together. Make one, then drop pictures into it."
      : "This key cannot make one. Ask for a key with the write role.";
    return createEmptyState("folder", "No collections yet", helpText, createNewButton());
  }

  async function removeCard(card) {
    card.remove();
    if (!list.children.length) await loadPage();
  }

  /** Appends the page after the cursor `after`, or shows only the first page if it is undefined. */
  async function loadPage(after) {
    requestController?.abort();
    requestController = new AbortController();
    const [prefix, requestSignal] = [searchInput.value.trim(), AbortSignal.any([signal, requestController.signal])];
    // The cursor belongs to the previous prefix.
    if (!after) moreRow.hidden = true;
    const { collections, next } = await listCollections({ limit: PAGE_SIZE, prefix, after }, requestSignal);
    if (!after) list.replaceChildren();
    list.append(...collections.map((info) => createCard(info, signal, removeCard)));
    const cardCount = list.children.length;
    nextCursor = next;
    moreRow.hidden = !next;
    tools.hidden = !cardCount && !prefix;
    if (cardCount >= MIN_SEARCHABLE_COUNT) searchInput.hidden = false;
    replaceChildren(statusElement, !cardCount && createNoCollectionsState(prefix));
  }

  await loadPage();
  const toolbar = createElement("div.toolbar", createElement("h1", "Collections"), searchInput, tools);
  return { element: createElement("div.page.narrow", toolbar, list, moreRow, statusElement), title: "Collections" };
}
