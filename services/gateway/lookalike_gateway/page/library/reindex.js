// Starts a reindex with a text model, and reports its job. The job id is stored, so that a reload resumes the report.

import { requestJson, waitMilliseconds } from "../api/http.js";
import { hasRole } from "../api/session.js";
import { createActionListener, createButton, createChoice, showToast } from "../ui/controls.js";
import { openDialog } from "../ui/dialog.js";
import { createElement, replaceChildren } from "../ui/dom.js";
import { formatCount, formatNumber } from "../ui/format.js";

const POLL_INTERVAL_MS = 1000;

/** Maps each collection to the card of its reindex job. */
const jobCards = new WeakMap();

const getStorageItem = (collection) => `lookalike-reindex-job:${collection.name}`;

/** Returns the checkbox named `model` that selects the multilingual model. */
export function createModelChoice(isChecked) {
  const hint = "Search by text in many languages, not only English. A 1.5 GB download, and slower to add images.";
  return createChoice("checkbox", "model", "siglip2", "Multilingual", hint, isChecked);
}

/** Polls the job `jobId`, passing its counts to `onProgress`, and resolves to the finished job. */
async function waitForJob(jobId, onProgress) {
  for (; ; await waitMilliseconds(POLL_INTERVAL_MS)) {
    try {
      const job = await requestJson("GET", `/v1/jobs/${encodeURIComponent(jobId)}`);
      if (job.status === "finished") return job;
      onProgress(job.counts);
    } catch (error) {
      // A job outlasts an outage, so only a permanent client error ends the polling.
      if (error.status >= 400 && error.status < 500 && error.status !== 429) throw error;
    }
  }
}

/** Shows a card with the progress of the job `jobId`. If the job fails, the card shows its error until dismissed. */
async function reportJob(collection, jobId) {
  const progressBar = createElement("progress", { "aria-label": "Reindex progress" });
  const progressText = createElement("p.muted", "Starting…");
  const card = createElement(
    "section.card.stack.upload",
    { "aria-label": `Reindex of ${collection.name}` },
    createElement("h2", `Reindexing ${collection.name}`),
    progressBar,
    progressText,
  );
  const removeCard = () => {
    card.remove();
    if (jobCards.get(collection) !== card) return;
    jobCards.delete(collection);
    localStorage.removeItem(getStorageItem(collection));
  };
  const showProgress = ({ queued, ready, failed }) => {
    const [processedCount, totalCount] = [ready + failed, queued + ready + failed];
    Object.assign(progressBar, { max: totalCount || 1, value: processedCount });
    progressText.textContent = `${formatNumber(processedCount)} of ${formatCount(totalCount, "image")}`;
  };
  jobCards.get(collection)?.remove();
  jobCards.set(collection, card);
  document.getElementById("uploads").append(card);
  try {
    const { error } = await waitForJob(jobId, showProgress);
    // A failed refresh is not a failure of the job, and `pollInfo` retries it.
    await collection.refreshInfo().catch(() => {});
    if (error) throw new Error(error);
    removeCard();
    showToast(`${collection.name} is reindexed, and can be searched by text.`);
  } catch (error) {
    // The job has expired, or its collection was deleted.
    if (error.status === 404) return removeCard();
    replaceChildren(
      card,
      createElement("h2", `The reindex of ${collection.name} failed`),
      createElement("p.error-message", { role: "alert" }, error.message),
      createElement("div.row.end", createButton("Dismiss", removeCard)),
    );
  }
}

/** Reports the reindex job that this browser started for `collection`, if it is not reported already. */
export function resumeReindexReport(collection) {
  const jobId = localStorage.getItem(getStorageItem(collection));
  if (jobId && hasRole("admin") && !jobCards.has(collection)) reportJob(collection, jobId);
}

/** Opens the form that reindexes `collection`, with `initialModel` selected. */
export function openReindexDialog(collection, initialModel) {
  async function submitForm({ target }) {
    const job = await collection.startReindex({ model: new FormData(target).get("model") ?? "clip" });
    localStorage.setItem(getStorageItem(collection), job.id);
    dialog.close();
    reportJob(collection, job.id);
  }

  const helpText = "Every image is read again. Until that ends, searches work as they do now.";
  const dialog = openDialog(
    "small",
    `Reindex ${collection.name}`,
    createElement(
      "form.stack",
      { onsubmit: createActionListener(submitForm) },
      createElement("p", helpText),
      createModelChoice(initialModel === "siglip2"),
      createElement("div.row.end", createElement("button.primary", "Start the reindex")),
    ),
  );
}
