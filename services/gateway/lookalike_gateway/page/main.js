// Entry point: signs in, then renders the view for the URL fragment.
// A view is `{element, title}`, with optional `applyRoute(route)` and `findMatch(id)`, which is async.

import { createAccessView } from "./access/view.js";
import { Collection } from "./api/collection.js";
import { listCollections } from "./api/collections.js";
import { keyStorage } from "./api/http.js";
import { getCurrentKey, hasRole, signInWithCode, signInWithKey, watchSession } from "./api/session.js";
import { createCollectionsView } from "./collections.js";
import { createDuplicatesView } from "./duplicates/view.js";
import { renderHeader } from "./header.js";
import { showDetails } from "./library/details.js";
import { resumeReindexReport } from "./library/reindex.js";
import { createLibraryView } from "./library/view.js";
import { formatRoute, isSearchRoute, navigateTo, readRoute } from "./route.js";
import { isSearchFieldFocused, syncSearchField } from "./search/field.js";
import { createSearchView } from "./search/view.js";
import { createSignInView } from "./sign-in.js";
import { createSourcesView } from "./sources/view.js";
import { createErrorState, createLoadingState } from "./ui/controls.js";
import { closeDialogs } from "./ui/dialog.js";
import { createElement, replaceChildren } from "./ui/dom.js";
import { focusGridOnArrowKey } from "./ui/roving-tabindex.js";
import { registerDropHandlers } from "./upload/drop-zone.js";
import { createReviewView } from "./watches/review.js";
import { createWatchesView } from "./watches/view.js";

const mainElement = document.querySelector("main");
let activeView;
let lastHash;

/** Returns the function that creates the view for `route`. */
function getViewFactory(route) {
  if (!route.collection) return route.view === "access" ? createAccessView : createCollectionsView;
  if (isSearchRoute(route)) return createSearchView;
  if (route.view === "watches") return route.watch ? createReviewView : createWatchesView;
  if (route.view === "sources") return createSourcesView;
  return route.view === "duplicates" ? createDuplicatesView : createLibraryView;
}

function setDocumentTitle({ title }) {
  document.title = title ? `${title} · Lookalike` : "Lookalike";
}

/** Replaces the main content with `view`, and resets the scroll position and focus. */
function mountView(view) {
  setDocumentTitle(view);
  const isFirstView = !mainElement.querySelector(":scope > :not(noscript, .loading)");
  replaceChildren(mainElement, view.element);
  scrollTo(0, 0);
  // Moving the focus out of the search field would turn the next typed letters into shortcuts.
  if (!isFirstView && !isSearchFieldFocused()) mainElement.focus({ preventScroll: true });
  mainElement.querySelector("[autofocus]")?.focus();
}

/** Creates and mounts the view for `route`, and resolves to `{view, collection}`. */
async function loadView(route, signal) {
  const collection = route.collection && Collection.getByName(route.collection);
  if (collection) {
    if (route.view && !isSearchRoute(route) && !hasRole("read"))
      throw new Error("Your key can only search. To open this link, sign in with a key that can read.");
    if (!collection.info) await collection.refreshInfo();
    signal.throwIfAborted();
    collection.pollInfo(signal);
    collection.addEventListener("deleted", ({ detail }) => showDeletedCollection(detail), { signal });
    registerDropHandlers(collection, signal);
    resumeReindexReport(collection);
  }
  renderHeader(collection, route);
  const view = await getViewFactory(route)({ collection, route, signal });
  signal.throwIfAborted();
  mountView(view);
  return { view, collection };
}

/** Returns the view that shows `error`, with a link to the parent view. */
function createErrorView(error) {
  renderHeader();
  const { collection, id, view } = readRoute();
  const [route, label] =
    collection && (id || view) && Collection.getByName(collection).info
      ? [{ collection }, "Show the images"]
      : [{}, "All collections"];
  const fallbackLink = getCurrentKey() && createElement("a.button", { href: formatRoute(route) }, label);
  const statusElement = createErrorState("This could not be opened", error, () => location.reload(), fallbackLink);
  return { element: createElement("div", createElement("h1.visually-hidden", "Error"), statusElement) };
}

/** Replaces the active view, whose collection another user has deleted, with `error`. */
function showDeletedCollection(error) {
  activeView.abortController.abort();
  activeView = undefined;
  closeDialogs();
  mountView(createErrorView(error));
}

/** Applies the URL fragment, reusing the active view if its `viewKey` is unchanged. */
async function renderRoute() {
  if (new URLSearchParams(location.hash.slice(1)).has("code")) return location.reload();
  if (!getCurrentKey() || location.hash === lastHash) return;
  const [route, hash] = [readRoute(), location.hash];
  lastHash = hash;
  closeDialogs();
  syncSearchField(route);
  const viewKey = JSON.stringify([
    route.collection,
    route.view,
    route.status,
    route.watch,
    route.id,
    route.id && route.frame,
    route.file,
    isSearchRoute(route),
  ]);
  if (viewKey !== activeView?.viewKey) {
    activeView?.abortController.abort();
    const abortController = new AbortController();
    activeView = { viewKey, abortController, loadPromise: loadView(route, abortController.signal) };
  }
  const { loadPromise, abortController } = activeView;
  try {
    const { view, collection } = await loadPromise;
    if (hash !== lastHash) return;
    view.applyRoute?.(route);
    setDocumentTitle(view);
    if (!route.open || !collection) return;
    const match = await view.findMatch?.(route.open);
    if (hash === lastHash && !document.querySelector("dialog[open]")) showDetails(collection, route, match);
  } catch (error) {
    if (!abortController.signal.aborted) mountView(createErrorView(error));
  }
}

/** Renders the current route, or redirects to the only collection if the route names none. */
async function openInitialRoute() {
  const { collection, view } = readRoute();
  // The list is needed only if the route is empty.
  const { collections = [] } = collection || view ? {} : await listCollections({ limit: 2 }).catch(() => ({}));
  if (collections.length === 1) navigateTo({ collection: collections[0].name }, { replace: true });
  else renderRoute();
}

/** Signs in with the fragment's code or the stored key, then opens the initial route or the sign-in form. */
async function startApplication() {
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  let errorMessage;
  replaceChildren(mainElement, createLoadingState("Loading…"));
  if (code !== null) {
    history.replaceState(null, "", location.pathname);
    await signInWithCode(code).catch((error) => {
      errorMessage = error.message;
    });
  }
  try {
    if (keyStorage.getSecret()) await signInWithKey(keyStorage.getSecret());
  } catch (error) {
    if (error.status !== 401) return mountView(createErrorView(error));
    keyStorage.removeSecret();
    errorMessage ??= "The key that this browser kept no longer works. Sign in again.";
  }
  if (getCurrentKey()) return openInitialRoute();
  renderHeader();
  mountView(createSignInView(errorMessage, openInitialRoute));
}

history.scrollRestoration = "manual";
addEventListener("popstate", renderRoute);
addEventListener("keydown", focusGridOnArrowKey);
watchSession();
// By default, the browser navigates to a file that is dropped outside a drop zone.
for (const type of ["dragover", "drop"]) {
  addEventListener(type, (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
}
startApplication();
