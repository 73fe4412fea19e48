import { formatProblem } from "./messages.js";

export const KEY_STORAGE_ITEM = "lookalike-key";
/** A request that gets 429 is sent again for as long as the total delay stays within this limit. */
const MAX_RETRY_DELAY_S = 5;

export class ApiError extends Error {
  /** `status` is 0 if no response was received. `problem` is the response's RFC 9457 document. */
  constructor(message, status = 0, retryAfterS = 0, problem = {}) {
    super(message);
    this.status = status;
    this.retryAfterS = retryAfterS;
    this.problem = problem;
  }
}

export const keyStorage = {
  getSecret: () => localStorage.getItem(KEY_STORAGE_ITEM),
  setSecret: (secret) => localStorage.setItem(KEY_STORAGE_ITEM, secret),
  removeSecret: () => localStorage.removeItem(KEY_STORAGE_ITEM),
};

/** Parses `text`. Integers outside the safe range, which metadata may hold, become raw JSON to avoid rounding. */
export function parseJson(text) {
  const isUnsafeInteger = (value) => Number.isInteger(value) && !Number.isSafeInteger(value);
  return JSON.parse(text, (_, value, { source }) => (isUnsafeInteger(value) ? JSON.rawJSON(source) : value));
}

/** Returns whether `value` is a JSON object. */
export function isObject(value) {
  return typeof value === "object" && value !== null && !Array.isArray(value) && !JSON.isRawJSON(value);
}

/** Returns `text` percent-encoded as one URL path segment. Throws `ApiError` for `.` and `..`. */
export function encodePathSegment(text) {
  // Browsers normalize dot segments even when percent-encoded, so the request would reach another route.
  if (text === "." || text === "..") throw new ApiError(`“${text}” is not a name or an id. Check the address.`, 404);
  return encodeURIComponent(text);
}

/** Resolves to the `ApiError` for an unsuccessful `response`. */
async function createApiError(response) {
  const problem = await response.json().catch(() => ({}));
  const retryAfterS = Number(response.headers.get("Retry-After")) || 0;
  return new ApiError(formatProblem(response.status, problem, retryAfterS), response.status, retryAfterS, problem);
}

/**
 * Resolves to the response, or throws `ApiError`. Retries a 429 with a short `Retry-After`, and dispatches
 * `unauthorized` if the stored key gets a 401.
 */
export async function sendRequest(method, path, { json, form, query = {}, signal, key = keyStorage.getSecret() } = {}) {
  const headers = new Headers(key ? { Authorization: `Bearer ${key}` } : {});
  if (json) headers.set("Content-Type", "application/json");
  const searchParameters = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null));
  const url = searchParameters.size ? `${path}?${searchParameters}` : path;
  const body = json ? JSON.stringify(json) : form;
  for (let totalDelayS = 0; ;) {
    const response = await fetch(url, { method, headers, body, signal }).catch(() => {
      signal?.throwIfAborted();
      throw new ApiError("The server did not answer. Check that Lookalike is running, then try again.");
    });
    if (response.ok) return response;
    if (response.status === 401 && key && key === keyStorage.getSecret()) dispatchEvent(new Event("unauthorized"));
    const error = await createApiError(response);
    const delayS = error.retryAfterS || 1;
    totalDelayS += delayS;
    if (error.status !== 429 || totalDelayS > MAX_RETRY_DELAY_S) throw error;
    // The jitter keeps requests that were refused together from arriving together again.
    await waitMilliseconds(1000 * delayS + 300 * Math.random(), signal);
  }
}

/** Sends a request and resolves to its parsed JSON body, or to null for status 204. */
export async function requestJson(method, path, options) {
  const response = await sendRequest(method, path, options);
  return response.status === 204 ? null : parseJson(await response.text());
}

/** Resolves to the items under `key` of every page of the list at `path`. */
export async function requestAllPages(path, key, signal) {
  const items = [];
  let after;
  do {
    const page = await requestJson("GET", path, { query: { after }, signal });
    items.push(...page[key]);
    after = page.next;
  } while (after);
  return items;
}

/** Awaits `action()` every `intervalMs` while the document is visible, and when it gains focus, until `signal` aborts. */
export async function pollUntilAborted(signal, intervalMs, action) {
  let waitController;
  addEventListener("focus", () => waitController.abort(), { signal });
  while (true) {
    waitController = new AbortController();
    await waitMilliseconds(intervalMs, waitController.signal);
    if (signal.aborted) return;
    if (!document.hidden) await action();
  }
}

/** Resolves after `milliseconds`, or as soon as the optional `signal` aborts. */
export function waitMilliseconds(milliseconds, signal) {
  return new Promise((resolve) => {
    setTimeout(resolve, signal?.aborted ? 0 : milliseconds);
    signal?.addEventListener("abort", resolve);
  });
}
