import { pollUntilAborted } from "../api/http.js";
import { hasRole } from "../api/session.js";
import { createFilterBar, createRemoveFilterButton } from "../filter/bar.js";
import { formatRoute } from "../route.js";
import { chooseExampleFile } from "../search/files.js";
import { createButton, createEmptyState, createErrorState, createLoadingState } from "../ui/controls.js";
import { createElement, replaceChildren } from "../ui/dom.js";
import { formatCount, formatNumber } from "../ui/format.js";
import { createIcon } from "../ui/icons.js";
import { getUnstoredList } from "../upload/outcomes.js";
import { createUploadButtons } from "../upload/panel.js";
import { VirtualGrid } from "./grid.js";
import { Listing } from "./listing.js";
import { createPendingList, retryImages } from "./pending-images.js";
import { createSortSelect, getSort } from "./sorting.js";
import { countUnstoredFiles, createUnstoredSection } from "./unstored-files.js";

const LISTING_POLL_MS = 30_000;
const STATUS_LABELS = { ready: "Ready", queued: "Waiting", failed: "Failed", replacement_failed: "Not replaced" };
const EMPTY_TITLES = {
  queued: "No image is waiting",
  failed: "No image has failed",
  replacement_failed: "No replacement has failed",
};

/** Returns the status tabs, or none if all images are ready and `activeStatus` is `ready`. */
function createStatusLinks(collection, activeStatus) {
  const counts = { ...collection.counts, failed: collection.counts.failed + countUnstoredFiles(collection) };
  const createLink = ([status, label]) => {
    const href = formatRoute({ collection: collection.name, status: status === "ready" ? undefined : status });
    const ariaCurrent = status === activeStatus && "page";
    return (
      (counts[status] > 0 || ariaCurrent || status === "ready") &&
      createElement(
        `a.tab.${status}`,
        { href, "aria-current": ariaCurrent },
        `${label} ${formatNumber(counts[status])}`,
      )
    );
  };
  const hasTabs = counts.queued || counts.failed || counts.replacement_failed || activeStatus !== "ready";
  return hasTabs ? Object.entries(STATUS_LABELS).map(createLink) : [];
}

/** Returns the empty state for a listing with `status` and `filter`. */
function createNoImagesState(collection, { status, filter }) {
  if (filter)
    return createEmptyState(
      "filter",
      "No image passes this filter",
      "Change a condition, or remove it.",
      createRemoveFilterButton(),
    );
  if (status === "failed" && countUnstoredFiles(collection)) return undefined;
  if (status !== "ready") {
    const imagesLink = createElement(
      "a.button",
      { href: formatRoute({ collection: collection.name }) },
      "Show the images",
    );
    return createEmptyState("check", EMPTY_TITLES[status], "There is nothing to do here.", imagesLink);
  }
  if (collection.info.counts.queued)
    return createLoadingState("The first images are being described. They appear here when ready.");
  if (!hasRole("write"))
    return createEmptyState("images", "No images yet", "Adding them needs a key with the write role.");
  const helpText = "Drop pictures, a folder or a zip archive anywhere on this page.";
  return createEmptyState("upload", "No images yet", helpText, createUploadButtons(collection, "primary"));
}

/** Returns the view for a key with the search role, which cannot list images. */
function createSearchOnlyView(collection) {
  const chooseButton = createButton("Choose a picture", chooseExampleFile, { iconName: "search", kind: "primary" });
  const countText = formatCount(collection.info.counts.ready, "image");
  const [title, helpText] = collection.info.model
    ? [
        "Search by words or by a picture",
        `Type in the field above, or drop or paste a picture, to search ${countText}.`,
      ]
    : ["Search by a picture", `Drop or paste a picture to find its like among ${countText}.`];
  return {
    element: createElement(
      "div.page",
      createElement("h1.visually-hidden", collection.name),
      createEmptyState("search", title, helpText, chooseButton),
    ),
    title: collection.name,
  };
}

/** Returns the view that lists the images of `collection` with the status in `route`. */
export function createLibraryView({ collection, route, signal }) {
  if (!hasRole("read")) return createSearchOnlyView(collection);
  const status = Object.hasOwn(STATUS_LABELS, route.status) ? route.status : "ready";
  const [title, tabs, tools] = [
    createElement("h1"),
    createElement("nav.tabs", { "aria-label": "Status" }),
    createElement("div.row.align-end"),
  ];
  const [body, statusElement] = [createElement("div"), createElement("div")];
  const hint = createElement("p.hint", createIcon("search"), "Click an image to find others like it.");
  const storedHeading = createElement("h2.stored-heading", "Stored, but not searchable");
  const filterBar = createFilterBar(() => listing.images);
  const sortSelect = createSortSelect();
  const reloadButton = createButton("The collection changed. Show it", reloadListing, {
    iconName: "retry",
    kind: "primary.floating",
  });
  const retryAllButton = createButton("Retry all", () => retryImages(collection), { iconName: "retry" });
  let listing, list, abortController;

  async function reloadListing() {
    scrollTo(0, 0);
    await listing.reloadPages();
  }

  /** Updates the toolbar, list and status element from `listing`. */
  function renderListing() {
    // Within the first viewport, a reload does not disturb the scroll position.
    if (listing.isStale && !listing.isLoading && scrollY < innerHeight) listing.reloadPages();
    const imageCount = listing.query.filter ? listing.images.length : collection.counts[status];
    const suffix = listing.query.filter && !listing.isComplete ? " so far" : "";
    const unstoredCount = status === "failed" ? countUnstoredFiles(collection) : 0;
    title.textContent = formatCount(imageCount + unstoredCount, unstoredCount ? "file" : "image") + suffix;
    storedHeading.hidden = !unstoredCount || !listing.images.length;
    replaceChildren(tabs, createStatusLinks(collection, status));
    tabs.hidden = !tabs.children.length;
    hint.hidden = status !== "ready" || !listing.images.length;
    reloadButton.hidden = !listing.isStale || listing.isLoading;
    const listsFailures = status === "failed" || status === "replacement_failed";
    retryAllButton.hidden =
      !listsFailures || !hasRole("write") || !listing.images.length || Boolean(listing.query.filter);
    list.updateLayout();
    if (listing.error) {
      replaceChildren(
        statusElement,
        createErrorState(
          "The images could not be listed",
          listing.error,
          () => listing.loadNextPage() ?? reloadListing(),
          listing.query.filter && createRemoveFilterButton(),
        ),
      );
    } else if (listing.isComplete) {
      replaceChildren(statusElement, !listing.images.length && createNoImagesState(collection, listing.query));
    } else {
      replaceChildren(
        statusElement,
        (status === "ready" || !listing.hasFirstPage) && createLoadingState("Loading images…"),
      );
    }
  }

  /** Switches to the listing for the filter and sort order of `route`, and restores its scroll position and focus. */
  function applyRoute(route) {
    const [filter, sort] = [route.filter, getSort(route)];
    filterBar.applyRoute();
    sortSelect.value = sort;
    if (listing && listing.query.filter === filter && listing.query.sort === sort) return;
    abortController?.abort();
    abortController = new AbortController();
    const listingSignal = AbortSignal.any([signal, abortController.signal]);
    listing = Listing.getOrCreate(collection, { status, filter, sort });
    list = status === "ready" ? new VirtualGrid(listing, listingSignal) : createPendingList(listing);
    replaceChildren(body, list.element);
    list.updateLayout();
    scrollTo(0, listing.savedPosition.scrollY);
    if (listing.savedPosition.index) list.rovingTabindex?.focusItem(listing.savedPosition.index, { scroll: false });
    listing.addEventListener("change", renderListing, { signal: listingSignal });
    getUnstoredList(collection).addEventListener("change", renderListing, { signal: listingSignal });
    // Errors are ignored: the next poll retries, and any user action reports the outage.
    pollUntilAborted(listingSignal, LISTING_POLL_MS, () => listing.checkFirstPage(listingSignal).catch(() => {}));
    listingSignal.addEventListener("abort", () => {
      listing.savedPosition = { scrollY, index: list.rovingTabindex?.currentIndex };
    });
    if (!listing.hasFirstPage) listing.loadNextPage();
    renderListing();
  }

  replaceChildren(tools, retryAllButton, sortSelect, filterBar.element);
  const element = createElement(
    "div.page",
    createElement("div.toolbar", title, tabs, hint, tools),
    reloadButton,
    status === "failed" && createUnstoredSection(collection, signal),
    storedHeading,
    body,
    statusElement,
  );
  return { element, title: collection.name, applyRoute };
}
