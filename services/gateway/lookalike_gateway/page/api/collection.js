import { encodePathSegment, requestJson, sendRequest, waitMilliseconds } from "./http.js";
import { hasRole } from "./session.js";

const BUSY_POLL_MS = 1000;
const IDLE_POLL_MS = 15_000;
const FILTER_ERROR_PATTERN = /\bfilter\b|The range on|cannot use the field|^`\$/;

const instances = new Map();

/** Rethrows `error`. If the request's filter caused it, dispatches `filterrefused` on the window first. */
function reportRefusedFilter(error) {
  if ([403, 422].includes(error.status) && FILTER_ERROR_PATTERN.test(error.message))
    dispatchEvent(new CustomEvent("filterrefused", { detail: error }));
  throw error;
}

/** Returns the numbers in the `X-Image-*` headers `names` of `response`. */
function readImageHeaders(response, ...names) {
  return names.map((name) => Number(response.headers.get(`X-Image-${name}`)));
}

/**
 * API client for one collection. Events: `counts` when the counts change; `removed` with the ids that this page
 * deleted; `edited` with an image whose metadata it changed; `outdated` after a change that can leave the counts equal,
 * such as a replacement; `methods` when the methods or the text model change; `resubmitted` to repeat the search;
 * `deleted` with an error when another user has deleted the collection.
 */
export class Collection extends EventTarget {
  /** The last collection response; undefined until `refreshInfo` resolves. */
  info;
  #lastRequestNumber = 0;
  #lastResponseNumber = 0;
  #lastRequestTimeMs = 0;

  /** Returns the shared instance for the collection `name`. */
  static getByName(name) {
    if (!instances.has(name)) instances.set(name, new Collection(name));
    return instances.get(name);
  }

  constructor(name) {
    super();
    this.name = name;
    this.path = `/v1/collections/${encodePathSegment(name)}`;
  }

  /** The supported search methods, the default first. */
  get methods() {
    return this.info.methods;
  }

  /** The number of images by status, and the number of failed replacements. */
  get counts() {
    return { ...this.info?.counts, replacement_failed: this.info?.failed_replacements };
  }

  /** Fetches `info`, ignoring out-of-order responses, and dispatches `counts` and `methods` if they changed. */
  async refreshInfo() {
    const requestNumber = ++this.#lastRequestNumber;
    this.#lastRequestTimeMs = Date.now();
    const info = await requestJson("GET", this.path);
    if (requestNumber < this.#lastResponseNumber) return;
    this.#lastResponseNumber = requestNumber;
    const previousCounts = JSON.stringify(this.counts);
    const previousInfo = this.info ?? info;
    this.info = info;
    if (info.model !== previousInfo.model || info.methods.join() !== previousInfo.methods.join())
      this.dispatchEvent(new Event("methods"));
    if (JSON.stringify(this.counts) !== previousCounts) this.dispatchEvent(new Event("counts"));
  }

  /** Refreshes `info` periodically until `signal` aborts. */
  async pollInfo(signal) {
    addEventListener("focus", () => (this.#lastRequestTimeMs = 0), { signal });
    for (; !signal.aborted; await waitMilliseconds(BUSY_POLL_MS)) {
      const isDue = this.info.counts.queued > 0 || Date.now() - this.#lastRequestTimeMs > IDLE_POLL_MS;
      if (isDue && !document.hidden) await this.refreshInfo().catch((error) => this.#handlePollError(error));
    }
  }

  /** Dispatches `deleted` for a 404. Other errors are ignored: the next poll retries, and any action reports them. */
  #handlePollError(error) {
    if (error.status !== 404) return;
    instances.delete(this.name);
    this.dispatchEvent(new CustomEvent("deleted", { detail: error }));
  }

  createCollection(options) {
    return requestJson("PUT", this.path, { json: options });
  }

  /** Starts a reindex with `options`, and resolves to its job. */
  startReindex(options) {
    return requestJson("POST", `${this.path}/reindex`, { json: options });
  }

  async deleteCollection() {
    await requestJson("DELETE", this.path);
    instances.delete(this.name);
  }

  /** Resolves to one page of images. `status` is a key of `counts`. */
  listImages({ status, ...parameters }, signal) {
    const query = { ...parameters, ...(status === "replacement_failed" ? { replacement_failed: true } : { status }) };
    return requestJson("GET", `${this.path}/images`, { query, signal }).catch(reportRefusedFilter);
  }

  /** Resolves to the record of image `id`. A key with the search role gets only its size and its thumbnail. */
  async getImage(id, signal) {
    if (!hasRole("read")) return { id, metadata: {}, ...(await this.fetchFrame(id, 0, signal)) };
    return requestJson("GET", `${this.path}/images/${encodePathSegment(id)}`, { signal });
  }

  /** Resolves to the original file of image `id`. */
  async fetchOriginal(id, signal) {
    return (await sendRequest("GET", `${this.path}/files/${encodePathSegment(id)}`, { signal })).blob();
  }

  /** Resolves to `{frame, width, height, thumbnailBlob}` of the last indexed frame of image `id` up to `frame`. */
  async fetchFrame(id, frame, signal) {
    const path = `${this.path}/thumbnails/${encodePathSegment(id)}`;
    const response = await sendRequest("GET", path, { query: { frame }, signal });
    const [indexedFrame, width, height] = readImageHeaders(response, "Frame", "Width", "Height");
    return { frame: indexedFrame, width, height, thumbnailBlob: await response.blob() };
  }

  /** Resolves to `{width, height, frameCount, blob}`, where `blob` is `frame` of `file` as an upright JPEG. */
  async fetchPreview(file, frame, signal) {
    const form = new FormData();
    form.append("file", file);
    const response = await sendRequest("POST", `${this.path}/previews`, { form, query: { frame }, signal });
    const [width, height, frameCount] = readImageHeaders(response, "Width", "Height", "Frame-Count");
    return { width, height, frameCount, blob: await response.blob() };
  }

  /** Uploads `entries` in one multipart request and resolves to the job. The first entry's `encoding` applies. */
  uploadEntries(entries, signal) {
    const form = new FormData();
    form.append("images", JSON.stringify(entries.map(({ id, onConflict }) => ({ id, on_conflict: onConflict }))));
    if (entries[0].encoding) form.append("encoding", entries[0].encoding);
    for (const { file } of entries) form.append("file", file);
    return requestJson("POST", `${this.path}/images`, { form, signal });
  }

  /** Applies the JSON merge patch `metadata` to image `id` and dispatches `edited`. */
  async patchMetadata(id, metadata) {
    const image = await requestJson("PATCH", `${this.path}/images/${encodePathSegment(id)}`, { json: { metadata } });
    this.dispatchEvent(new CustomEvent("edited", { detail: image }));
    return image;
  }

  /** Deletes the images `ids` and dispatches `removed`. */
  async deleteImages(ids) {
    await requestJson("POST", `${this.path}/deletions`, { json: { ids } });
    this.dispatchEvent(new CustomEvent("removed", { detail: ids }));
    await this.refreshInfo();
  }

  async dismissFailedReplacement(id) {
    await requestJson("DELETE", `${this.path}/failed-replacements/${encodePathSegment(id)}`);
    await this.refreshInfo();
  }

  /** Requeues `ids`, or all failed images and replacements if `ids` is undefined. */
  async retryImages(ids) {
    const job = await requestJson("POST", `${this.path}/retries`, { json: { ids } });
    await this.refreshInfo();
    return job;
  }

  /** Resolves to the response for `query`. `file` is the query image, if it is not in the collection. */
  searchImages(query, { file, signal } = {}) {
    const sendSearch = (body) =>
      requestJson("POST", `${this.path}/search`, { ...body, signal }).catch(reportRefusedFilter);
    if (!file) return sendSearch({ json: query });
    const form = new FormData();
    form.append("query", JSON.stringify(query));
    form.append("file", file);
    return sendSearch({ form });
  }

  listDuplicates(query, signal) {
    return requestJson("GET", `${this.path}/duplicates`, { query, signal });
  }

  /** Deletes `images` as duplicates of `keep`. `options` holds `dry_run` or `accepted_conflicts`. */
  async deleteDuplicates({ keep, images }, options) {
    const getVersion = ({ id, sha256 }) => ({ id, sha256 });
    const json = { keep: getVersion(keep), images: images.map(getVersion), ...options };
    const result = await requestJson("POST", `${this.path}/duplicates/deletions`, { json });
    if (!options.dry_run) this.dispatchEvent(new CustomEvent("removed", { detail: result.deleted }));
    return result;
  }

  startDuplicateSearch() {
    return requestJson("POST", `${this.path}/duplicates`);
  }
}
