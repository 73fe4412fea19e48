import { getCurrentKey, hasRole, isGlobalAdmin, signOut } from "./api/session.js";
import { formatRoute, isSearchRoute } from "./route.js";
import { bindSearchField, focusSearchField, isSearchFieldFocused } from "./search/field.js";
import { clearStoredFiles } from "./search/files.js";
import { createButton, createMenu } from "./ui/controls.js";
import { createElement, replaceChildren } from "./ui/dom.js";
import { createIcon } from "./ui/icons.js";
import { findFirstVisibleTile } from "./ui/roving-tabindex.js";
import { createUploadButtons } from "./upload/panel.js";

/** Returns the navigation links of `collection`, with the view of `route` marked as current. */
function createTabs(collection, route) {
  const activeView = isSearchRoute(route) ? "search" : route.view;
  const createTab = (label, view) =>
    createElement(
      "a.tab",
      { href: formatRoute({ collection: collection.name, view }), "aria-current": view === activeView && "page" },
      label,
    );
  const supportsDuplicates = hasRole("read") && collection.methods.includes("copies");
  return createElement(
    "nav.tabs",
    { "aria-label": "Collection" },
    createTab("Images"),
    supportsDuplicates && createTab("Duplicates", "duplicates"),
    hasRole("read") && [createTab("Watches", "watches"), createTab("Sources", "sources")],
  );
}

/** Returns the menu that shows the current key's name and role, and the sign-out button. */
function createAccountMenu() {
  const key = getCurrentKey();
  const signOutAndReload = async () => {
    await Promise.allSettled([signOut(), clearStoredFiles()]);
    location.replace(location.pathname);
  };
  return createMenu(
    createElement("button.round.borderless", { "aria-label": "Account", title: "Account" }, createIcon("user")),
    createElement("p.muted", key.name && createElement("b", key.name, createElement("br")), `Role: ${key.role}`),
    isGlobalAdmin() &&
      createElement("a.button.borderless", { href: formatRoute({ view: "access" }) }, "Keys and webhooks"),
    createElement("a.button.borderless", { href: "/docs" }, "API reference"),
    createButton("Sign out", signOutAndReload, { kind: "borderless" }),
  );
}

function focusFirstTile() {
  (findFirstVisibleTile() ?? document.querySelector("main")).focus();
}

/** Renders the page header. Both arguments are undefined outside a collection. */
export function renderHeader(collection, route) {
  const logo = createElement("img", { src: "/page/logo.svg", alt: "", width: 28, height: 28 });
  const homeLink = createElement(
    "a.brand",
    { href: formatRoute({}), "aria-label": "Lookalike: all collections", title: "All collections" },
    logo,
    createElement("span", "Lookalike"),
  );
  const wasFieldFocused = isSearchFieldFocused();
  replaceChildren(
    document.querySelector("header"),
    collection && [createButton("Skip to the pictures", focusFirstTile, { kind: "skip" })],
    homeLink,
    collection && [
      createElement("a.breadcrumb", { href: formatRoute({ collection: collection.name }) }, collection.name),
      createTabs(collection, route),
      bindSearchField(collection),
    ],
    createElement(
      "div.tools",
      collection &&
        hasRole("write") &&
        createMenu(
          createElement("button.primary", createIcon("add"), "Add"),
          createUploadButtons(collection, "borderless"),
        ),
      getCurrentKey() && createAccountMenu(),
    ),
  );
  if (wasFieldFocused) focusSearchField();
}
