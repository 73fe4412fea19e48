import { pollUntilAborted } from "../api/http.js";
import { hasRole } from "../api/session.js";
import { formatRoute } from "../route.js";
import { createButton, createEmptyState, createIconButton, showError } from "../ui/controls.js";
import { createElement, isTextInputEvent, reconcileChildren, replaceChildren } from "../ui/dom.js";
import { formatCount, formatNumber } from "../ui/format.js";
import { formatImageName } from "../ui/frames.js";
import { createThumbnail } from "../ui/images.js";
import { showPollError } from "../ui/polled-list.js";
import { getMatchImage, MatchPanel } from "./match-panel.js";
import { ReviewQueue } from "./review-queue.js";
import { createProgressLine, createReviewRoute, formatDefinition, STATUS_LABELS } from "./summary.js";

const POLL_INTERVAL_MS = 1500;
const TAB_LABELS = { ...STATUS_LABELS, all: "All" };
const EMPTY_TITLES = {
  unreviewed: "Nothing to review",
  confirmed: "No confirmed matches",
  rejected: "No rejected matches",
  all: "No matches",
};

/** Returns the match status that `route` lists, or `all`. */
function getActiveTab(route) {
  return Object.hasOwn(TAB_LABELS, route.verdict) ? route.verdict : "unreviewed";
}

/** Returns the links that filter the matches of the watch `name` by status. */
function createStatusTabs(collection, name) {
  const links = Object.keys(TAB_LABELS).map((tab) => [
    tab,
    createElement("a.tab", { href: formatRoute(createReviewRoute(collection, name, tab)) }),
  ]);
  const update = ({ counts }, activeTab) => {
    for (const [tab, link] of links) {
      link.textContent = tab === "all" ? TAB_LABELS.all : `${TAB_LABELS[tab]} ${formatNumber(counts[tab])}`;
      link.ariaCurrent = tab === activeTab ? "page" : null;
    }
  };
  return {
    element: createElement(
      "nav.tabs",
      { "aria-label": "Status" },
      links.map(([, link]) => link),
    ),
    update,
  };
}

/** Returns the thumbnails of a page of matches. A click passes the match to `onSelect`. */
function createMatchList(collection, onSelect) {
  const element = createElement("ul.match-list", { "aria-label": "Matches" });
  let items = new Map();

  function update({ matches, selectedMatch }) {
    const hasSelection = matches.some(({ id }) => id === selectedMatch?.id);
    const renderItem = (match, index) => {
      const [key, image] = [`${match.id} ${match.frame}`, getMatchImage(match)];
      const item = items.get(key) ?? createElement("li", createElement("button", createThumbnail(collection, image)));
      const [button, isSelected] = [item.firstChild, match.id === selectedMatch?.id];
      button.className = `thumbnail-button ${match.status}`;
      button.title = button.ariaLabel = `${formatImageName(image)}: ${STATUS_LABELS[match.status].toLowerCase()}`;
      button.ariaCurrent = isSelected ? "true" : null;
      button.tabIndex = isSelected || (!hasSelection && index === 0) ? 0 : -1;
      button.onclick = () => onSelect(match);
      return [key, item];
    };
    items = new Map(matches.map(renderItem));
    reconcileChildren(element, [...items.values()]);
  }

  return { element, update };
}

/** Clicks the button in `container` whose `aria-keyshortcuts` has the key of `event`. */
function handleShortcut(event, container) {
  const isSliderEvent = event.target.type === "range" && !event.target.closest("dialog");
  const isArrowKey = event.key?.startsWith("Arrow");
  if (event.altKey || event.shiftKey || (isSliderEvent ? isArrowKey : isTextInputEvent(event))) return;
  const modifier = event.ctrlKey || event.metaKey ? "Control+" : "";
  const shortcut = modifier + (isArrowKey ? event.key : event.key?.toUpperCase());
  const button = container.querySelector(`[aria-keyshortcuts~="${CSS.escape(shortcut)}"]`);
  if (!button) return;
  event.preventDefault();
  // A held key must not decide on a series of matches.
  if (isArrowKey || !event.repeat) button.click();
}

/** Resolves to the view that shows the matches of the route's watch one at a time, and records verdicts. */
export async function createReviewView({ collection, route, signal }) {
  const queue = new ReviewQueue(collection, route.watch, signal);
  const panel = new MatchPanel(collection, signal, renderQueue);
  const tabs = createStatusTabs(collection, route.watch);
  const matchList = createMatchList(collection, (match) => runAction(() => queue.selectMatch(match)));
  const [definitionLine, progressSlot, emptySlot] = [
    createElement("p.muted"),
    createElement("div"),
    createElement("div"),
  ];
  const [watchNotice, pollError] = [
    createElement("p.error-message"),
    createElement("p.error-message", { role: "alert" }),
  ];
  const [lastActionLine, pageLabel] = [createElement("p.muted.truncate", { role: "status" }), createElement("span")];
  let activeTab = getActiveTab(route);
  let [pendingActionCount, lastAction, inputTimeMs] = [0, Promise.resolve(), 0];
  const loadActiveTab = () => queue.setStatusFilter(activeTab === "all" ? null : activeTab);
  const acceptsVerdict = (timeMs) => !pendingActionCount && !queue.isSelectionGone && panel.wasSettledAt(timeMs);

  /** Runs `action` after those that are pending, and renders the result. */
  function runAction(action) {
    pendingActionCount++;
    updateButtons();
    lastAction = lastAction
      .then(action)
      .catch(showError)
      .then(() => {
        pendingActionCount--;
        renderQueue();
        if (!signal.aborted && queue.selectedMatch && !panel.isInViewport) actionBar.scrollIntoView();
      });
  }

  /** Records `status` for the displayed match. Input is never queued, because it would apply to an unseen match. */
  function submitVerdict(status) {
    if (!acceptsVerdict(inputTimeMs)) return;
    if (!panel.isInViewport) return actionBar.scrollIntoView();
    const imageName = formatImageName(getMatchImage(queue.selectedMatch));
    runAction(async () => {
      await queue.recordVerdict(status);
      lastActionLine.textContent = `${STATUS_LABELS[status]}: ${imageName}`;
    });
  }

  async function undoVerdict() {
    if (!queue.canUndo) return;
    await queue.undoVerdict();
    lastActionLine.textContent = `Undone: ${formatImageName(getMatchImage(queue.selectedMatch))}`;
  }

  const createShortcutButton = (label, shortcuts, action, attributes) =>
    createButton(label, action, { title: `${label} (${shortcuts[0]})`, "aria-keyshortcuts": shortcuts, ...attributes });
  // The second click of a double click would apply to the next match.
  const createVerdictButton = (label, shortcut, status, iconName) =>
    createShortcutButton(label, shortcut, (event) => event.detail < 2 && submitVerdict(status), {
      iconName,
      kind: `plain.${status}`,
    });
  const verdictButtons = [
    createVerdictButton("Confirm", "Y", "confirmed", "check"),
    createVerdictButton("Reject", "N", "rejected", "close"),
  ];
  const undoButton = createShortcutButton("Undo", "U Control+Z", () => runAction(undoVerdict), {
    iconName: "undo",
    kind: "plain.undo",
  });
  const createStepButton = (iconName, label, shortcut, action) =>
    createIconButton(iconName, label, () => queue.selectedMatch && !pendingActionCount && runAction(action), {
      kind: "plain",
      "aria-keyshortcuts": shortcut,
    });
  const stepButtons = [
    createStepButton("left", "Previous match", "ArrowLeft", () => queue.selectPrevious()),
    createStepButton("right", "Next match", "ArrowRight", () => queue.selectNext()),
  ];
  const canChangePage = (step) => (step > 0 ? queue.hasNextPage : queue.pageNumber > 1);
  const createPageButton = (label, step) =>
    createButton(label, () => runAction(() => canChangePage(step) && queue.changePage(step)));
  const [earlierButton, laterButton] = [createPageButton("Earlier", -1), createPageButton("Later", 1)];
  const pager = createElement("nav.row.centered", { "aria-label": "Pages" }, earlierButton, pageLabel, laterButton);
  const shortcutHint = createElement(
    "span.muted.pointer-only",
    "Keys:",
    ["Y", "N", "U", "←", "→"].map((key) => [" ", createElement("kbd", key)]),
  );
  const actionBar = createElement(
    "div.row.review-actions",
    hasRole("write") && [verdictButtons, undoButton, shortcutHint],
    createElement("div.row.nowrap.align-end", stepButtons),
  );

  /** Updates the buttons. `disabled` would remove the keyboard focus, so they get `aria-disabled`. */
  function updateButtons() {
    for (const button of verdictButtons) button.ariaDisabled = !acceptsVerdict(performance.now());
    for (const button of stepButtons) button.ariaDisabled = !queue.selectedMatch;
    undoButton.ariaDisabled = !queue.canUndo;
    earlierButton.ariaDisabled = !canChangePage(-1);
    laterButton.ariaDisabled = !canChangePage(1);
  }

  function renderQueue() {
    const { watch, selectedMatch } = queue;
    const { failed: failedCount, pending: pendingCount } = watch.counts;
    const failureText = failedCount
      ? `${formatCount(failedCount, "image")} could not be checked. Watches lists why.`
      : "";
    tabs.update(watch, activeTab);
    definitionLine.textContent = formatDefinition(watch);
    replaceChildren(progressSlot, createProgressLine(watch));
    watchNotice.textContent = watch.error ?? failureText;
    panel.renderMatch(watch, selectedMatch, queue.isSelectionGone);
    matchList.update(queue);
    const emptyTitle = EMPTY_TITLES[activeTab] + (pendingCount ? " yet" : "");
    replaceChildren(emptySlot, !selectedMatch && createEmptyState("eye", emptyTitle, "This page follows new matches."));
    pager.hidden = !canChangePage(-1) && !canChangePage(1);
    pageLabel.textContent = `Page ${queue.pageNumber}`;
    updateButtons();
  }

  async function refreshQueue() {
    if (pendingActionCount) return;
    try {
      await queue.refresh();
      pollError.textContent = "";
      if (!pendingActionCount) renderQueue();
    } catch (error) {
      showPollError(pollError, error);
    }
  }

  function applyRoute(route) {
    if (getActiveTab(route) === activeTab) return;
    activeTab = getActiveTab(route);
    runAction(loadActiveTab);
  }

  // The timestamp is that of the physical input, which a busy main thread may deliver after the next match is shown.
  const recordInputTime = (event) => {
    if (event.isTrusted) inputTimeMs = event.timeStamp;
  };
  for (const type of ["keydown", "click"]) addEventListener(type, recordInputTime, { signal, capture: true });
  addEventListener("keydown", (event) => handleShortcut(event, actionBar), { signal });
  await loadActiveTab();
  renderQueue();
  pollUntilAborted(signal, POLL_INTERVAL_MS, refreshQueue);
  const element = createElement(
    "div.page.narrow.review",
    createElement("div.toolbar", createElement("h1", route.watch), tabs.element, progressSlot),
    createElement(
      "div.stack",
      actionBar,
      panel.element,
      emptySlot,
      lastActionLine,
      pollError,
      watchNotice,
      matchList.element,
      pager,
      definitionLine,
    ),
  );
  return { element, title: `${route.watch} in ${collection.name}`, applyRoute };
}
