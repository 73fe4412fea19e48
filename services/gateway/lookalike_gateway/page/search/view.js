import { createFilterBar, createRemoveFilterButton } from "../filter/bar.js";
import { hasExample, readRoute, replaceRoute, updateRoute } from "../route.js";
import { createButton, createEmptyState, createIconButton, createLoadingState, isAbortError } from "../ui/controls.js";
import { createElement, replaceChildren } from "../ui/dom.js";
import { formatCount } from "../ui/format.js";
import { getFrameKey } from "../ui/frames.js";
import { createIcon } from "../ui/icons.js";
import { showComparison } from "./compare.js";
import { createExamplePanel, loadExample, removeExample } from "./example.js";
import { createFacetsPanel } from "./facets.js";
import { createSearchErrorState } from "./failures.js";
import { clearTextError, showTextError } from "./field.js";
import { chooseExampleFile } from "./files.js";
import { createLabelsPanel, supportsLabels } from "./labels.js";
import { createOptionsPanel } from "./options.js";
import { trackPosition } from "./positions.js";
import { buildQuery, MAX_RESULTS, PAGE_SIZE } from "./query.js";
import { ResultsGrid } from "./results.js";
import { createSearchToolbar } from "./toolbar.js";

/** Maps each collection to its results by frame key, which hold the thumbnail URLs of labeled images. */
const matchCaches = new WeakMap();

/** Returns the view for a route whose query file is not stored in this browser. */
function createMissingFileView() {
  const textButton = createButton("Search by the text alone", removeExample);
  const chooseButton = createButton("Choose the picture", chooseExampleFile, { iconName: "search", kind: "primary" });
  const helpText =
    "The search used a file, which a link cannot carry. Drop, paste or choose that file, and the rest of the search is kept.";
  return {
    element: createElement(
      "div.page",
      createElement("h1.visually-hidden", "Search"),
      createEmptyState("images", "The picture is not in this browser", helpText, chooseButton, textButton),
    ),
    title: "Search",
    applyRoute({ text }) {
      textButton.hidden = !text;
    },
  };
}

/** Returns the sidebar section that shows the route's text, which is removable if the route has an example. */
function createTextPanel(route) {
  const heading = createElement("h2.grow", { dir: "auto" });
  const removeButton =
    hasExample(route) && createIconButton("close", "Remove the text", () => updateRoute({ text: undefined }));
  const element = createElement("section.row.nowrap.query-text", heading, removeButton);
  const applyRoute = ({ text = "" }) => {
    heading.textContent = `“${text}”`;
    element.hidden = !text;
  };
  return { element, applyRoute };
}

/** Returns the empty state that explains why `route` has no results. */
function createNoResultsState(route) {
  if (route.min_score)
    return createEmptyState(
      "search",
      route.filter ? "No match passes the filter and scores that high" : "No match scores that high",
      `The least score is ${route.min_score}. Lower it under More options, or remove it.`,
      createButton("Remove the least score", () => updateRoute({ min_score: undefined })),
      route.filter && createRemoveFilterButton(),
    );
  if (route.filter)
    return createEmptyState(
      "filter",
      "No match passes this filter",
      "Change a condition, or remove it.",
      createRemoveFilterButton(),
    );
  if (route.method !== "copies")
    return createEmptyState("search", "No other images", "Add more images to this collection, or take back a mark.");
  const similarButton = createButton("Find similar things", () => updateRoute({ method: undefined }), {
    kind: "primary",
  });
  return createEmptyState(
    "copies",
    "No copies",
    "No other image in this collection shows this picture.",
    similarButton,
  );
}

function createLabelingHint() {
  const shortcutHint = createElement(
    "span.pointer-only",
    " Keys: ",
    createElement("kbd", "Y"),
    " ",
    createElement("kbd", "N"),
    " and the arrows.",
  );
  return createElement(
    "p.hint",
    createElement(
      "span",
      "Mark results ",
      createIcon("check"),
      " right or ",
      createIcon("close"),
      " wrong to sharpen the search.",
      shortcutHint,
    ),
  );
}

/** Resolves to the view that searches `collection` by the example and the text of `route`. */
export async function createSearchView({ collection, route, signal }) {
  const matchCache = matchCaches.get(collection) ?? new Map();
  matchCaches.set(collection, matchCache);
  const example = hasExample(route) ? await loadExample(collection, route, signal) : undefined;
  signal.throwIfAborted();
  if (hasExample(route) && !example) return createMissingFileView();
  let currentSearch = { query: null, matches: [], skippedIds: [] };
  let lastSearchKey, activeController, searchPromise;
  const getMatches = () => currentSearch.matches;
  const compareWithExample = async (match) => {
    const preview = await example.loadPreview(currentSearch.query.frame);
    showComparison(collection, preview, match);
  };
  const grid = new ResultsGrid(collection, compareWithExample);
  grid.rovingTabindex.enableGlobalShortcuts(signal);
  const positionTracker = trackPosition(grid.rovingTabindex, signal);
  const facetsPanel = createFacetsPanel(collection);
  const [title, hint, skippedNotice, statusElement] = [
    createElement("h1", { "aria-live": "polite" }, "Searching…"),
    createLabelingHint(),
    createElement("p.notice", { hidden: true }),
    createElement("div", createLoadingState("Searching…")),
  ];
  const panels = [
    ...(example ? [createExamplePanel(example, route)] : []),
    createTextPanel(route),
    createLabelsPanel(collection, matchCache),
    createOptionsPanel(collection, getMatches),
  ];
  const [filterBar, searchToolbar] = [
    createFilterBar(getMatches),
    createSearchToolbar(collection, example, { getCurrentSearch: () => currentSearch, waitForSearch }, signal),
  ];
  const increaseLimit = () => replaceRoute({ limit: Math.min(currentSearch.query.limit + PAGE_SIZE, MAX_RESULTS) });
  const moreButton = createButton("Show more", increaseLimit, { hidden: true });

  /** Renders the search response for `query`, which is null after an error. */
  function renderResponse(route, query, { results, skipped: skippedIds, facets }) {
    currentSearch = { query, matches: results, skippedIds };
    for (const match of results) matchCache.set(getFrameKey(match), match);
    const labelCount = query ? query.positive.length + query.negative.length - skippedIds.length : 0;
    const countText = supportsLabels(route)
      ? formatCount(results.length, "result")
      : formatCount(results.length, "copy", "copies");
    title.textContent = labelCount ? `${countText}, refined by ${formatCount(labelCount, "mark")}` : countText;
    hint.hidden = !supportsLabels(route) || !results.length;
    moreButton.hidden = !query || results.length < query.limit || query.limit >= MAX_RESULTS;
    skippedNotice.hidden = !skippedIds.length;
    skippedNotice.textContent = `Marks on images that are gone or not ready were left out: ${skippedIds.join(", ")}`;
    facetsPanel.renderFacets(results, route.facet, facets);
    grid.renderMatches(results);
    searchToolbar.applyRoute();
  }

  /** Aborts the pending request, searches for the current route, and renders the results or the error. */
  async function runSearch() {
    activeController?.abort();
    const [route, controller] = [readRoute(), new AbortController()];
    activeController = controller;
    grid.element.ariaBusy = "true";
    clearTextError();
    try {
      const labels = supportsLabels(route) ? route.labels : [];
      const query = buildQuery(route, labels);
      // Labeled images are removed before the response arrives, so that a second key press labels the next result.
      grid.renderMatches(currentSearch.matches.filter(({ id }) => !labels.some((label) => label.id === id)));
      renderResponse(
        route,
        query,
        await collection.searchImages(query, {
          file: example?.file,
          signal: AbortSignal.any([signal, controller.signal]),
        }),
      );
      replaceChildren(statusElement, !currentSearch.matches.length && createNoResultsState(route));
      positionTracker.restorePosition();
    } catch (error) {
      if (isAbortError(error)) return;
      renderResponse(route, null, { results: [], skipped: [] });
      replaceChildren(
        statusElement,
        showTextError(error)
          ? createEmptyState("search", "This text was not searched", "The reason is under the search field.")
          : createSearchErrorState(error, route, startSearch),
      );
    }
    grid.element.ariaBusy = null;
  }

  function startSearch() {
    searchPromise = runSearch();
  }

  /** Resolves to `currentSearch` once no search is pending. Rejects with an `AbortError` if the view is closed. */
  async function waitForSearch() {
    for (let awaitedPromise; awaitedPromise !== searchPromise;) await (awaitedPromise = searchPromise);
    signal.throwIfAborted();
    return currentSearch;
  }

  /** Updates the controls for `route`, and searches again if its search parameters changed. */
  function applyRoute(route) {
    positionTracker.switchEntry();
    for (const component of [...panels, filterBar, searchToolbar]) component.applyRoute(route);
    const searchKey = JSON.stringify({ ...route, open: undefined, openFrame: undefined });
    if (searchKey !== lastSearchKey) startSearch();
    lastSearchKey = searchKey;
  }

  for (const type of ["removed", "edited", "resubmitted"]) collection.addEventListener(type, startSearch, { signal });
  const reapplyRoute = () => {
    lastSearchKey = undefined;
    applyRoute(readRoute());
  };
  collection.addEventListener("methods", reapplyRoute, { signal });
  const sidebar = createElement(
    "aside.sidebar",
    { "aria-label": "The search" },
    panels.map((panel) => panel.element),
  );
  const toolbar = createElement("div.toolbar.sticky", title, filterBar.element, searchToolbar.element);
  const resultsPane = createElement(
    "div.results-pane",
    toolbar,
    facetsPanel.element,
    hint,
    skippedNotice,
    grid.element,
    statusElement,
    createElement("div.row.centered", moreButton),
  );
  const findMatch = async (id) => {
    const hasId = (match) => match.id === id;
    return getMatches().find(hasId) ?? (await waitForSearch()).matches.find(hasId);
  };
  return {
    element: createElement("div.search", sidebar, resultsPane),
    get title() {
      return [example && `Like ${example.name}`, readRoute().text].filter(Boolean).join(", ");
    },
    applyRoute,
    findMatch,
  };
}
