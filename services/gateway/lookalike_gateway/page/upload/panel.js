import { createButton, createIconButton, showToast } from "../ui/controls.js";
import { createElement } from "../ui/dom.js";
import { formatCount, formatNumber } from "../ui/format.js";
import { warnBeforeUnload } from "../ui/unload.js";
import { createConflictSection } from "./conflicts.js";
import { createEncodingSection } from "./encodings.js";
import { chooseFiles } from "./entries.js";
import { saveUnstoredLists } from "./outcomes.js";
import { createRecordRows } from "./record-rows.js";
import { Uploader } from "./uploader.js";

const uploaders = new Map();

/** Returns the non-zero counts of an `Uploader` as display text. */
function formatProgress({ sendingCount, queuedCount, readyCount, records }) {
  const countsByState = {
    ready: readyCount,
    "being described": queuedCount,
    "to send": sendingCount,
    failed: records.failed.size,
    "not sent": records.unsent.size,
  };
  return Object.entries(countsByState)
    .filter(([, count]) => count)
    .map(([state, count]) => `${formatNumber(count)} ${state}`)
    .join(" · ");
}

/** Shows the progress panel of `uploader` over all views until it is dismissed. A later conflict reopens it. */
function showPanel(uploader) {
  const { collection, records } = uploader;
  const { name } = collection;
  const sendAgain = (replacedRecords, entries) => uploader.addEntries(entries, { replacedRecords });
  const sendAllAgain = (outcome) => {
    const sendableRecords = [...records[outcome]].filter(({ file }) => file);
    sendAgain(sendableRecords, sendableRecords);
  };
  const [title, progressText, notice] = [
    createElement("h2.grow.truncate", { "aria-live": "polite" }),
    createElement("p.muted"),
    createElement("p.notice"),
  ];
  const [progress, skippedSummary] = [
    createElement("progress", { "aria-label": "Progress" }),
    createElement("summary"),
  ];
  const problemRows = createRecordRows(records, ["failed", "unsent"], { label: "Not added", sendAgain });
  const skippedRows = createRecordRows(records, ["skipped"], { label: "Skipped" });
  const skippedSection = createElement("details", skippedSummary, skippedRows.element);
  const retryAllButton = createButton("Retry all", () => sendAllAgain("failed"), { iconName: "retry" });
  const sendRestButton = createButton("Send the rest", () => sendAllAgain("unsent"), { iconName: "add" });
  const bulkActions = createElement("div.row", retryAllButton, sendRestButton);
  const stopButton = createButton("Stop", () => uploader.stopUploads(), { kind: "borderless" });
  const dismissButton = createIconButton("close", "Dismiss", () => {
    panel.remove();
    // An uploader with running jobs is kept, because they may yet report conflicts.
    if (!uploader.queuedCount) discardUploader();
  });
  const panel = createElement(
    "section.card.stack.upload",
    { "aria-label": `Adding to ${name}`, tabindex: -1 },
    createElement("div.row.nowrap", title, stopButton, dismissButton),
    progress,
    progressText,
    notice,
    createEncodingSection(uploader),
    createConflictSection(uploader),
    problemRows.element,
    bulkActions,
    skippedSection,
  );
  const abortController = new AbortController();
  const { signal } = abortController;

  function discardUploader() {
    uploaders.delete(collection);
    abortController.abort();
  }

  function renderPanel() {
    const { sendingCount, queuedCount, readyCount, undecidedCount, retryError } = uploader;
    const [failedCount, isBusy] = [records.failed.size, sendingCount + queuedCount > 0];
    if (!panel.isConnected) {
      if (sendingCount || undecidedCount) document.getElementById("uploads").append(panel);
      else if (!isBusy) return discardUploader();
    }
    const heading = isBusy
      ? `Adding to ${name}…`
      : `Added ${readyCount ? formatCount(readyCount, "image") : "nothing"} to ${name}`;
    if (title.textContent !== heading) title.textContent = heading;
    // An uploaded image that is still queued counts as half complete.
    Object.assign(progress, {
      max: sendingCount + queuedCount + readyCount + failedCount || 1,
      value: queuedCount / 2 + readyCount + failedCount,
    });
    progressText.textContent = formatProgress(uploader);
    notice.textContent = `${retryError?.message.replace(/ (Try again|Check that).*/, "")} The upload resumes by itself.`;
    skippedSummary.textContent = `${formatCount(records.skipped.size, "file")} skipped`;
    problemRows.update();
    skippedRows.update();
    const canRetryAll = failedCount > 1 && records.failed.values().some(({ file }) => file);
    const visibility = [
      [stopButton, sendingCount],
      [dismissButton, !sendingCount && !undecidedCount],
      [progress, isBusy],
      [progressText, isBusy || failedCount || records.unsent.size],
      [notice, retryError],
      [retryAllButton, canRetryAll],
      [sendRestButton, records.unsent.size > 1],
      [bulkActions, canRetryAll || records.unsent.size > 1],
      [skippedSection, records.skipped.size],
    ];
    for (const [element, isVisible] of visibility) element.hidden = !isVisible;
  }

  function handlePageHide() {
    uploader.abandonUploads();
    saveUnstoredLists();
  }

  uploader.addEventListener("change", renderPanel, { signal });
  collection.addEventListener("counts", () => uploader.removeResolvedFailures(), { signal });
  addEventListener("pagehide", handlePageHide, { signal });
  warnBeforeUnload(() => uploader.sendingCount || uploader.undecidedCount, signal);
  document.getElementById("uploads").append(panel);
}

/**
 * Uploads `entries` to `collection` in place of `replacedRecords`, creating its uploader and panel if needed.
 * An entry with an `exclusion` is only reported.
 */
export function addEntries(collection, entries, replacedRecords) {
  if (!entries.length) return showToast("No pictures were found there.");
  if (!uploaders.has(collection)) {
    uploaders.set(collection, new Uploader(collection));
    showPanel(uploaders.get(collection));
  }
  const newRecords = entries
    .filter(({ exclusion }) => exclusion)
    .map(({ id, file, exclusion }) => ({ id, file, ...exclusion }));
  uploaders.get(collection).addEntries(
    entries.filter(({ exclusion }) => !exclusion),
    { replacedRecords, newRecords },
  );
}

/** Returns the buttons that upload selected files or a selected directory. */
export function createUploadButtons(collection, kind) {
  const createPickerAction = (attributes) => async () => {
    const entries = await chooseFiles(attributes);
    if (entries) addEntries(collection, entries);
  };
  return [
    createButton("Add pictures", createPickerAction({ multiple: true }), { iconName: "images", kind }),
    createButton("Add a folder", createPickerAction({ webkitdirectory: true }), {
      iconName: "folder",
      kind: kind === "primary" ? "plain" : kind,
    }),
  ];
}
