import { requestJson, waitMilliseconds } from "../api/http.js";
import { formatCount } from "../ui/format.js";
import { hasImageSuffix } from "./filenames.js";
import { fetchImages, getUnstoredList, RecordList } from "./outcomes.js";

// Browsers allow six connections per host; the rest are left for thumbnails.
const MAX_CONCURRENT_REQUESTS = 3;
const BATCH_LIMITS = { files: 25, bytes: 8e6 };
const MAX_ATTEMPTS = 4;
const POLL_INTERVAL_MS = 700;
/** The statuses with which one file's size, content or name can cause its entire batch to be rejected. */
const FILE_ERROR_STATUSES = [400, 413, 415, 422];

/** Removes a batch with distinct ids from `pendingEntries`. A possible archive is sent alone, to attribute errors. */
function takeBatch(pendingEntries) {
  const ids = new Set();
  let byteCount = 0;
  for (const { id, file, encoding } of pendingEntries) {
    byteCount += file.size;
    const isFull = ids.size === BATCH_LIMITS.files || byteCount > BATCH_LIMITS.bytes;
    if (isFull || ids.has(id) || !hasImageSuffix(id) || encoding) break;
    ids.add(id);
  }
  return pendingEntries.splice(0, ids.size || 1);
}

/** Resolves to whether `file` can be read. The browser reports a request with an unreadable file as a network error. */
function isReadable(file) {
  return file
    .slice(0, 1)
    .arrayBuffer()
    .then(
      () => true,
      () => false,
    );
}

/** Uploads entries to a collection and polls their jobs. Dispatches `change` when its state changes. */
export class Uploader extends EventTarget {
  /** The entries that were not added. */
  records = new RecordList();
  /** `{entry, memberIds, unlistedCount, readyCount}` for each entry with an id that holds a different image. */
  conflicts = [];
  /** `{entry, decodedNames}` for each archive whose member names are in an unknown encoding. */
  encodingRequests = [];
  /** The error of the last attempt, while a retry is pending. */
  retryError;
  #pendingEntries = [];
  #activeEntries = new Set();
  #workerCount = 0;
  #jobs = [];
  #finishedReadyCount = 0;
  #abortController = new AbortController();
  #selectionCount = 0;
  /** The number of the latest call of `addEntries` that had each id. */
  #selectionNumbers = new Map();

  constructor(collection) {
    super();
    this.collection = collection;
    this.records.addEventListener("change", () => this.#dispatchChange());
  }

  /** The number of entries that are waiting to be sent, or are being sent. */
  get sendingCount() {
    return this.#pendingEntries.length + this.#activeEntries.size;
  }

  /** The number of entries that wait for a choice by the user. */
  get undecidedCount() {
    return this.conflicts.length + this.encodingRequests.length;
  }

  /** The number of images that are indexed. */
  get readyCount() {
    return this.#jobs.reduce((sum, { job }) => sum + job.counts.ready, this.#finishedReadyCount);
  }

  /** The number of accepted images whose job has not finished. */
  get queuedCount() {
    return this.#jobs.reduce((sum, { job }) => sum + Math.max(job.counts.queued + job.counts.failed, 1), 0);
  }

  /** Queues `entries` in place of `replacedRecords` and of earlier records of their files, and adds `newRecords`. */
  addEntries(entries, { replacedRecords = [], newRecords = [] } = {}) {
    const selectionNumber = ++this.#selectionCount;
    for (const { id } of entries) this.#selectionNumbers.set(id, selectionNumber);
    this.#enqueueEntries(
      entries.map(({ id, file, encoding, onConflict }) => ({ id, file, encoding, onConflict, selectionNumber })),
    );
    for (const list of [this.records, getUnstoredList(this.collection)]) {
      list.removeRecords(replacedRecords);
      list.removeSuperseded([...entries, ...newRecords.filter(({ file }) => file)]);
    }
    this.#addRecords(newRecords);
  }

  /** Applies `action` (`replace`, `keep_both` or `skip`) to `conflicts`. */
  resolveConflicts(conflicts, action) {
    const selectedConflicts = new Set(conflicts);
    this.conflicts = this.conflicts.filter((conflict) => !selectedConflicts.has(conflict));
    if (action === "skip") {
      const skippedEntries = conflicts.flatMap(({ entry, memberIds }) =>
        memberIds.length ? memberIds.map((id) => ({ id, archiveId: entry.id })) : [entry],
      );
      return this.#recordOutcome(skippedEntries, "skipped", "Its id holds a different image, which is unchanged.");
    }
    // The next job counts an archive's other members again.
    for (const { readyCount } of selectedConflicts) this.#finishedReadyCount -= readyCount;
    // `replace` applies to every member of an archive, so its conflicts are first compared with the accepted ones.
    const createEntry = ({ entry, memberIds }) =>
      action === "replace" && memberIds.length
        ? { ...entry, onConflict: "reject", acceptedIds: new Set(memberIds) }
        : { ...entry, onConflict: action, acceptedIds: undefined };
    this.#enqueueEntries(conflicts.map(createEntry));
  }

  /** Sends the archive of `request` with `encoding`, or skips it if `encoding` is undefined. */
  resolveEncoding(request, encoding) {
    this.encodingRequests = this.encodingRequests.filter((candidate) => candidate !== request);
    if (encoding) this.#enqueueEntries([{ ...request.entry, encoding }]);
    else this.#recordOutcome([request.entry], "skipped", "Its file names could not be read.");
  }

  /** Aborts the active requests, and records their entries and the pending ones as unsent. */
  stopUploads() {
    const activeEntries = [...this.#activeEntries];
    this.#activeEntries.clear();
    this.#abortController.abort();
    this.#abortController = new AbortController();
    this.retryError = undefined;
    const pendingEntries = this.#pendingEntries.splice(0);
    this.#recordOutcome(activeEntries, "unsent", "The upload stopped while this was being sent. It may have arrived.");
    this.#recordOutcome(pendingEntries, "unsent", "The upload stopped before this was sent.");
  }

  /** Records everything that is unfinished, for when the page unloads. */
  abandonUploads() {
    this.stopUploads();
    const undecidedEntries = [...this.conflicts.splice(0), ...this.encodingRequests.splice(0)].map(
      ({ entry }) => entry,
    );
    this.#recordOutcome(undecidedEntries, "unsent", "The page was left while it asked about this file.");
    const errors = this.#jobs.flatMap(({ job }) => job.errors);
    this.#addRecords(errors.map(({ id, error }) => ({ id, outcome: "failed", reason: error })));
  }

  /** Removes the failures that have been resolved elsewhere. Errors are ignored, because a later call retries. */
  removeResolvedFailures() {
    if (this.sendingCount || this.#jobs.length) return;
    for (const list of [this.records, getUnstoredList(this.collection)])
      list.removeResolved(this.collection).catch(() => {});
  }

  #enqueueEntries(entries) {
    for (const entry of entries) this.#pendingEntries.push({ ...entry, onConflict: entry.onConflict ?? "reject" });
    while (this.#workerCount < MAX_CONCURRENT_REQUESTS && this.#pendingEntries.length) this.#runWorker();
    this.#dispatchChange();
  }

  #addRecords(records) {
    this.records.addRecords(records);
    const unstoredRecords = records.filter(({ outcome, isStored }) => outcome !== "skipped" && !isStored);
    getUnstoredList(this.collection).addRecords(unstoredRecords);
    this.#dispatchChange();
  }

  #recordOutcome(entries, outcome, reason) {
    this.#addRecords(entries.map((entry) => ({ ...entry, outcome, reason })));
  }

  /** Sends batches until no entry is pending. */
  async #runWorker() {
    this.#workerCount++;
    while (this.#pendingEntries.length) {
      const batch = takeBatch(this.#pendingEntries);
      for (const entry of batch) this.#activeEntries.add(entry);
      await this.#sendBatch(batch, this.#abortController.signal);
      this.#dispatchChange();
    }
    this.#workerCount--;
  }

  /** Uploads `batch` and tracks its job, or records why its entries were not accepted. */
  async #sendBatch(batch, signal) {
    try {
      this.#trackJob(await this.#uploadWithRetries(batch, signal), batch);
    } catch (error) {
      if (signal.aborted) return;
      if (batch.length > 1 && (error.name === "NotReadableError" || FILE_ERROR_STATUSES.includes(error.status)))
        for (const entry of batch) await this.#sendBatch([entry], signal);
      else if (error.problem?.decoded_names)
        this.encodingRequests.push({ entry: batch[0], decodedNames: error.problem.decoded_names });
      else this.#recordOutcome(batch, "failed", error.message);
    }
    for (const entry of batch) this.#activeEntries.delete(entry);
  }

  /** Resolves to the job for `batch`. Retries 429 indefinitely, and 503 or a network error up to `MAX_ATTEMPTS`. */
  async #uploadWithRetries(batch, signal) {
    for (let attempt = 1; ; attempt++) {
      try {
        return await this.collection.uploadEntries(batch, signal);
      } catch (error) {
        if (error.status === 0 && (await Promise.all(batch.map(({ file }) => isReadable(file)))).includes(false))
          throw new DOMException("The file has changed or moved since it was chosen.", "NotReadableError");
        // Status 429 is transient, so it has no attempt limit.
        if (error.status !== 429 && !([0, 503].includes(error.status) && attempt < MAX_ATTEMPTS)) throw error;
        this.retryError = error;
        this.#dispatchChange();
        await waitMilliseconds(1000 * (error.retryAfterS || attempt), signal);
        this.retryError = undefined;
      }
    }
  }

  #trackJob(job, entries) {
    if (this.#jobs.push({ job, entries }) === 1) queueMicrotask(() => this.#pollJobs());
  }

  /** Resolves to the records for the errors of the finished `job`, which received `entries`. */
  async #createFailureRecords({ job, entries }) {
    const archiveId = entries.length === 1 ? entries[0].id : undefined;
    const findEntry = (id) => entries.find((entry) => entry.id === id);
    const errors = job.errors.filter(({ id, conflict }) => !conflict || !(archiveId || findEntry(id)));
    // Without the images, a stored failure is listed twice, but none is lost.
    const images = await fetchImages(this.collection, errors).catch(() => undefined);
    const records = errors.map(({ id, error: reason }) => {
      const image = images?.get(id);
      const isStored = [image?.error, image?.replacement_error].includes(reason);
      const sha256 = images && (image?.sha256 ?? null);
      return { ...(findEntry(id) ?? { id, archiveId }), outcome: "failed", reason, isStored, sha256 };
    });
    const unlistedCount = job.counts.failed - job.errors.length;
    if (unlistedCount > 0) {
      const reason = `${formatCount(unlistedCount, "more file")} in it could not be added. Split it to see which.`;
      records.push({ ...entries[0], outcome: "failed", reason });
    }
    // The failure of a file that has since been selected again is obsolete.
    const selectionNumber = Math.max(...entries.map((entry) => entry.selectionNumber));
    return records.filter(
      (record) => !(this.#selectionNumbers.get(record.id) > (record.selectionNumber ?? selectionNumber)),
    );
  }

  /** Adds the conflicts of the finished `job`, which received `entries`, to `conflicts`. */
  #recordConflicts({ job, entries }) {
    const memberIds = [];
    for (const { id } of job.errors.filter(({ conflict }) => conflict)) {
      const entry = entries.find((candidate) => candidate.id === id);
      if (entry) this.conflicts.push({ entry, memberIds: [], unlistedCount: 0, readyCount: 0 });
      else if (entries.length === 1) memberIds.push(id);
    }
    if (!memberIds.length) return;
    const unlistedCount = job.counts.failed - job.errors.length;
    const [entry] = entries;
    if (entry.acceptedIds?.isSupersetOf(new Set(memberIds))) {
      this.#finishedReadyCount -= job.counts.ready;
      this.#enqueueEntries([{ ...entry, onConflict: "replace", acceptedIds: undefined }]);
    } else {
      this.conflicts.push({ entry, memberIds, unlistedCount, readyCount: job.counts.ready });
    }
  }

  /** Applies the result of the oldest upload, whose job has finished. */
  #finishUpload(upload, failureRecords) {
    const { job, entries } = upload;
    this.#jobs.shift();
    this.#finishedReadyCount += job.counts.ready;
    // An archive that is sent again after a conflict reports its failures again.
    const isRepeated = ({ id, archiveId, file }) => (archiveId ?? (file === entries[0].file && id)) === entries[0].id;
    if (entries.length === 1 && !hasImageSuffix(entries[0].id))
      for (const list of [this.records, getUnstoredList(this.collection)])
        list.removeRecords([...list.failed].filter(isRepeated));
    this.#recordConflicts(upload);
    this.#addRecords(failureRecords);
    if (entries.some(({ onConflict }) => onConflict === "replace"))
      this.collection.dispatchEvent(new Event("outdated"));
  }

  /** Polls until all jobs have finished. Jobs finish roughly in order, so only the oldest is requested. */
  async #pollJobs() {
    while (this.#jobs.length) {
      const [upload] = this.#jobs;
      try {
        if (upload.job.status === "running") upload.job = await requestJson("GET", `/v1/jobs/${upload.job.id}`);
      } catch (error) {
        const errors = upload.entries.map(({ id }) => ({ id, error: "The collection has been deleted." }));
        if (error.status === 404) upload.job = { status: "finished", counts: { ready: 0 }, errors };
      }
      if (upload.job.status === "finished") this.#finishUpload(upload, await this.#createFailureRecords(upload));
      this.#dispatchChange();
      if (upload.job.status === "running" || !this.#jobs.length) this.collection.refreshInfo().catch(() => {});
      if (upload.job.status === "running") await waitMilliseconds(POLL_INTERVAL_MS);
    }
    this.removeResolvedFailures();
  }

  #dispatchChange() {
    this.dispatchEvent(new Event("change"));
  }
}
