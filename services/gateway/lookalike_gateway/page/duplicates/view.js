import { waitMilliseconds } from "../api/http.js";
import { hasRole } from "../api/session.js";
import { createButton, createEmptyState, createErrorState, isAbortError } from "../ui/controls.js";
import { createElement, reconcileChildren, replaceChildren } from "../ui/dom.js";
import { formatCount, formatDateTime, formatNumber } from "../ui/format.js";
import { deleteSelections, selectRedundantImages } from "./deletion.js";
import { createGroupSection } from "./group.js";

const PAGE_SIZE = 30;
const REQUEST_LIMIT = 200;
const POLL_INTERVAL_MS = 1000;

/** Returns the progress indicator for a running job. */
function createProgressCard({ counts: { queued, ready, failed } }) {
  const [processedCount, totalCount] = [ready + failed, queued + ready + failed];
  const progressBar = createElement("progress", {
    "aria-label": "Progress",
    max: totalCount || null,
    value: totalCount ? processedCount : null,
  });
  return createElement(
    "div.card.stack.running",
    createElement(
      "p",
      `Comparing images: ${formatNumber(processedCount)} of ${formatNumber(totalCount)}. You can leave this page meanwhile.`,
    ),
    progressBar,
  );
}

/** Returns a notice for each reason why the groups of the finished `job` may be incomplete. */
function createNotices({ error, counts }, uncheckedCount) {
  const failureText = `The last search for duplicates failed, so any groups below are from an earlier one. ${error}`;
  const uncheckedText = `${formatCount(uncheckedCount, "image has", "images have")} not been compared yet.`;
  return [
    error && createElement("p.error-message", { role: "alert" }, failureText),
    !error &&
      counts.failed > 0 &&
      createElement("p.notice", `${formatCount(counts.failed, "image")} could not be compared.`),
    uncheckedCount > 0 && createElement("p.notice", uncheckedText, " Look again once all are ready."),
  ].filter(Boolean);
}

/** Resolves to the view that finds, lists and deletes the duplicates in `collection`. */
export async function createDuplicatesView({ collection, signal }) {
  const [summary, statusElement, groupList] = [
    createElement("p.muted"),
    createElement("div.duplicate-status"),
    createElement("div.groups"),
  ];
  const staleNotice = createElement("p.error-message", { role: "alert" });
  const deleteAllButton = createButton("Delete all spare copies", deleteAll, {
    iconName: "trash",
    kind: "plain.warning",
  });
  const restartButton = createButton("Look again", startSearch, { iconName: "retry", kind: "plain.align-end" });
  const moreButton = createButton("Show more", () => loadGroups(pageCount + 1));
  let [pageCount, sections, lastRequestNumber] = [1, new Map(), 0];

  async function startSearch() {
    staleNotice.textContent = "";
    await collection.startDuplicateSearch();
    await loadGroups();
  }

  /** Fetches pages from offset 0 until more than `groupCount` groups are loaded. Any page may be empty. */
  async function fetchGroups(groupCount) {
    let response = { groups: [], next: 0 };
    while (response.groups.length <= groupCount && response.next !== null) {
      const page = await collection.listDuplicates({ offset: response.next, limit: REQUEST_LIMIT }, signal);
      response = { ...page, groups: [...response.groups, ...page.groups] };
    }
    return response;
  }

  /** Confirms and deletes `selections`, reports the stale ones, and reloads the groups. */
  async function requestDeletion(selections) {
    const staleIds = [];
    const onStale = ({ keep }) => {
      staleIds.push(`“${keep.id}”`);
      staleNotice.textContent =
        `Nothing was deleted from the ${staleIds.length === 1 ? "group" : "groups"} of ${staleIds.join(", ")}: ` +
        "an image, its file or its metadata has changed or is gone. The list now shows the current state.";
    };
    staleNotice.textContent = "";
    try {
      await deleteSelections(collection, selections, { onStale, signal });
    } finally {
      await loadGroups();
      if (staleIds.length) staleNotice.scrollIntoView({ block: "center" });
      if (document.activeElement === document.body) element.closest("main")?.focus({ preventScroll: true });
    }
    await collection.refreshInfo();
  }

  async function deleteAll() {
    const selections = (await fetchGroups(Infinity)).groups.map(selectRedundantImages);
    await requestDeletion(selections.filter(({ images }) => images.length));
  }

  function createInitialState() {
    const helpText =
      "Lookalike groups identical files, resized copies and overlapping pictures. It deletes nothing by itself.";
    const startControl = hasRole("write")
      ? createButton("Find duplicates", startSearch, { iconName: "copies", kind: "primary" })
      : createElement("p", "Starting needs a key with the write role.");
    return createEmptyState("copies", "Find the duplicates in this collection", helpText, startControl);
  }

  /** Renders the job status and the groups, and returns whether the job is running. */
  function renderResponse({ job, groups: loadedGroups, next, unchecked }) {
    const isRunning = job?.status === "running";
    const getKey = ({ images }) => JSON.stringify(images.map(({ thumbnail, ...fields }) => fields));
    const keyedGroups = loadedGroups.slice(0, pageCount * PAGE_SIZE).map((group) => [getKey(group), group]);
    sections = new Map(
      keyedGroups.map(([key, group]) => [
        key,
        sections.get(key) ?? createGroupSection(collection, group, requestDeletion),
      ]),
    );
    reconcileChildren(groupList, [...sections.values()]);
    summary.textContent =
      job?.finished_at && !job.error
        ? `${formatCount(loadedGroups.length, "group")}${next === null ? "" : " so far"} · as of ${formatDateTime(job.finished_at)}`
        : "";
    const deletableGroups = loadedGroups.filter((group) => selectRedundantImages(group).images.length);
    deleteAllButton.hidden = !hasRole("write") || deletableGroups.length < 2;
    restartButton.hidden = !job || isRunning || !hasRole("write");
    moreButton.hidden = loadedGroups.length === keyedGroups.length;
    if (!job) replaceChildren(statusElement, createInitialState());
    else if (isRunning) replaceChildren(statusElement, createProgressCard(job));
    else {
      const notices = createNotices(job, unchecked);
      const isClean = !loadedGroups.length && !notices.length;
      replaceChildren(
        statusElement,
        notices,
        isClean && createEmptyState("check", "No duplicates", "Look again after adding images."),
      );
    }
    return isRunning;
  }

  /** Loads and renders `requestedPageCount` pages, and polls while the job is running. */
  async function loadGroups(requestedPageCount = pageCount) {
    const requestNumber = ++lastRequestNumber;
    pageCount = requestedPageCount;
    try {
      const response = await fetchGroups(pageCount * PAGE_SIZE);
      if (requestNumber === lastRequestNumber && renderResponse(response))
        waitMilliseconds(POLL_INTERVAL_MS).then(() => requestNumber === lastRequestNumber && loadGroups());
    } catch (error) {
      if (!isAbortError(error))
        replaceChildren(
          statusElement,
          createErrorState("The duplicates could not be listed", error, () => loadGroups()),
        );
    }
  }

  restartButton.hidden = moreButton.hidden = deleteAllButton.hidden = true;
  for (const type of ["counts", "edited", "outdated"])
    collection.addEventListener(type, () => loadGroups(), { signal });
  await loadGroups();
  const element = createElement(
    "div.page.narrow",
    createElement("div.toolbar", createElement("h1", "Duplicates"), summary, restartButton, deleteAllButton),
    createElement("div.duplicate-status", staleNotice),
    statusElement,
    groupList,
    createElement("div.row.centered", moreButton),
  );
  return { element, title: `Duplicates in ${collection.name}` };
}
