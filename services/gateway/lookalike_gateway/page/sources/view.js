import { hasRole, isGlobalAdmin } from "../api/session.js";
import { deleteSource, listSources, startScan } from "../api/sources.js";
import { createButton, createEmptyState, createIconButton, showToast } from "../ui/controls.js";
import { confirmDeletion } from "../ui/dialog.js";
import { createElement, replaceChildren } from "../ui/dom.js";
import { formatCount, formatDateTime, formatNumber } from "../ui/format.js";
import { createFailureList, createPolledList } from "../ui/polled-list.js";
import { openSourceDialog } from "./form.js";

const CHANGE_LABELS = { added: "added", changed: "changed", renamed: "renamed", pruned: "deleted" };
const INTERVAL_UNITS = { day: 86_400, hour: 3600, minute: 60 };
/** The remedy at the end of a scan's error, which is for the command line. The card has a button instead. */
const REMEDY_PATTERN = / If they were deleted, .*$/;

function formatInterval(intervalS) {
  if (intervalS === null) return "Scanned only on request";
  const [unit, unitS] = Object.entries(INTERVAL_UNITS).find(([, seconds]) => intervalS % seconds === 0) ?? [
    "second",
    1,
  ];
  return `Scanned every ${intervalS === unitS ? unit : formatCount(intervalS / unitS, unit)}`;
}

function formatOptions({ interval_s: intervalS, id_prefix: idPrefix, prune }) {
  const texts = [
    formatInterval(intervalS),
    prune ? "deletes images whose files are gone" : "keeps images whose files are gone",
    idPrefix && `ids start with “${idPrefix}”`,
  ];
  return texts.filter(Boolean).join(" · ");
}

/** Returns the file count and the nonzero change counts of the finished scan `job`. */
function formatScanResult({ scan, error, finished_at: finishedAt }) {
  const changeTexts = Object.entries({ ...CHANGE_LABELS, deferred: "left for the next scan" })
    .filter(([name]) => scan[name])
    .map(([name, label]) => `${formatNumber(scan[name])} ${label}`);
  const texts = [formatCount(scan.files, "file"), ...(changeTexts.length || error ? changeTexts : ["no changes"])];
  return `Last scan, ${formatDateTime(finishedAt)}: ${texts.join(", ")}.`;
}

/** Returns the element that explains why the last scan pruned nothing, or undefined if there is nothing to explain. */
function createPruneNotice({ prune, last_scan: { scan, error } }) {
  if (error) return createElement("p.error-message", error.replace(REMEDY_PATTERN, ""));
  if (!scan.missing) return undefined;
  const reason = prune ? "a later scan deletes them if the files are still gone" : "this source is set to keep them";
  const missingText = formatCount(scan.missing, "file is", "files are");
  return createElement("p.notice", `${missingText} gone. No image was deleted for that: ${reason}.`);
}

function createProgressLine({ counts }) {
  const text = counts.queued ? `Scanning: ${formatCount(counts.queued, "image")} waiting…` : "Scanning…";
  return createElement("p.row", createElement("span.spinner"), text);
}

/** Returns the card of the source `name`, for `createPolledList`. */
function createSourceCard(collection, name, reload) {
  const [description, scanStatus] = [createElement("div"), createElement("div.stack", { role: "status" })];
  const failureList = createFailureList();
  let source;
  const getConfirmableCount = () => source.last_scan?.scan.confirmable ?? 0;

  async function requestScan(confirmedCount) {
    await startScan(collection, name, confirmedCount);
    showToast(`Scanning ${name}.`);
    await reload();
  }

  async function confirmPrune() {
    const missingCount = getConfirmableCount();
    const consequence =
      `This scans ${name} again, and deletes the images whose files are still gone, with their metadata, for good. ` +
      "First check that the disk or bucket is connected. If more files are gone by then, nothing is deleted.";
    if (await confirmDeletion(`Delete ${formatCount(missingCount, "image")}?`, consequence))
      await requestScan(missingCount);
  }

  async function confirmSourceDeletion() {
    const consequence = `It is no longer scanned. Its images stay in ${collection.name}, and its files are not touched.`;
    if (!(await confirmDeletion(`Delete the source ${name}?`, consequence))) return;
    await deleteSource(collection, name);
    showToast(`Deleted ${name}.`);
    await reload();
  }

  const pruneButton = createButton("The files are really gone", confirmPrune, { kind: "plain.warning" });
  const pruneRow = createElement("div.row", pruneButton);
  const heading = createElement(
    "div.row",
    createElement("h2.grow", name),
    hasRole("write") &&
      createButton("Scan now", () => requestScan(), { iconName: "retry", "aria-label": `Scan now: ${name}` }),
    hasRole("admin") && createIconButton("trash", `Delete the source ${name}`, confirmSourceDeletion),
  );

  function update(updatedSource) {
    const { running_scan: runningScan, last_scan: lastScan } = updatedSource;
    const isNewScan = source && lastScan && lastScan.id !== source.last_scan?.id;
    source = updatedSource;
    // A rename or a replacement leaves the collection's counts equal.
    if (isNewScan && Object.keys(CHANGE_LABELS).some((change) => lastScan.scan[change])) {
      collection.dispatchEvent(new Event("outdated"));
      // Errors are ignored, because `pollInfo` retries.
      collection.refreshInfo().catch(() => {});
    }
    replaceChildren(
      description,
      createElement("p", source.path ?? source.url),
      createElement("p.muted", formatOptions(source)),
    );
    replaceChildren(
      scanStatus,
      runningScan && createProgressLine(runningScan),
      lastScan && [createElement("p", formatScanResult(lastScan)), createPruneNotice(source)],
    );
    pruneRow.hidden = !hasRole("write") || !getConfirmableCount();
    const failedCount = lastScan?.counts.failed ?? 0;
    failureList.update(`${formatCount(failedCount, "file")} could not be added`, failedCount, lastScan?.errors ?? []);
  }

  const children = [heading, description, scanStatus, pruneRow, failureList.element];
  return { element: createElement("li.card.stack.padded", children), update };
}

/** Resolves to the view that lists, scans, adds and deletes the sources of `collection`. */
export async function createSourcesView({ collection, signal }) {
  const helpText = [
    "A source is a folder on the server, or a bucket, that this collection follows as its files change.",
    !isGlobalAdmin() && " Adding one needs an admin key for all collections.",
  ];
  const { element: list, reload } = await createPolledList({
    label: "Sources",
    fetchItems: () => listSources(collection, signal),
    createCard: (name, reloadList) => createSourceCard(collection, name, reloadList),
    emptyState: createEmptyState("folder", "No sources yet", helpText),
    signal,
  });
  const addButton =
    isGlobalAdmin() &&
    createButton("Add a source", () => openSourceDialog(collection, reload), {
      iconName: "add",
      kind: "plain.align-end",
    });
  const toolbar = createElement("div.toolbar", createElement("h1", "Sources"), addButton);
  return { element: createElement("div.page.narrow", toolbar, list), title: `Sources of ${collection.name}` };
}
