import { forceReload } from "../ui/unload.js";
import { KEY_STORAGE_ITEM, keyStorage, pollUntilAborted, requestJson } from "./http.js";

const ROLES = ["search", "read", "write", "admin"];
const ISSUED_KEY_STORAGE_ITEM = "lookalike-issued-key";
const KEY_POLL_MS = 15_000;

let currentKey;

export function getCurrentKey() {
  return currentKey;
}

/** Returns whether the current API key has `role` or a higher one. */
export function hasRole(role) {
  return ROLES.indexOf(currentKey.role) >= ROLES.indexOf(role);
}

/** Returns whether the current API key has the write role and is not restricted to one collection. */
export function canCreateCollections() {
  return hasRole("write") && !currentKey.collection;
}

/** Returns whether the current API key has the admin role and is not restricted to one collection. */
export function isGlobalAdmin() {
  return hasRole("admin") && !currentKey.collection;
}

/** Validates `secret` with the server and stores it. */
export async function signInWithKey(secret) {
  currentKey = await requestJson("GET", "/v1/keys/current", { key: secret });
  keyStorage.setSecret(secret);
}

/** Exchanges the one-time `code` for an API key and stores it. */
export async function signInWithCode(code) {
  const issuedKey = await requestJson("POST", "/sign-in", { json: { code }, key: null });
  keyStorage.setSecret(issuedKey.secret);
  localStorage.setItem(ISSUED_KEY_STORAGE_ITEM, issuedKey.id);
}

/** Removes the stored key, and revokes it if it was issued to this browser. A typed key may be in use elsewhere. */
export async function signOut() {
  const secret = keyStorage.getSecret();
  const wasIssued = localStorage.getItem(ISSUED_KEY_STORAGE_ITEM) === currentKey.id;
  keyStorage.removeSecret();
  localStorage.removeItem(ISSUED_KEY_STORAGE_ITEM);
  if (wasIssued) await requestJson("DELETE", `/v1/keys/${currentKey.id}`, { key: secret });
}

/** Reloads the page when the current key stops working, or when another tab signs in or out. */
export function watchSession() {
  addEventListener("unauthorized", () => currentKey && forceReload());
  addEventListener("storage", ({ key, newValue }) => {
    // `key` is null if the entire storage was cleared.
    if (key !== null && key !== KEY_STORAGE_ITEM) return;
    if (newValue) location.reload();
    else if (currentKey) forceReload();
  });
  // A page that is restored from the back/forward cache has missed the `storage` events.
  addEventListener("pageshow", ({ persisted }) => persisted && forceReload());
  // A 401 dispatches `unauthorized`. Other errors are left to the next user action.
  const checkKey = () => currentKey && requestJson("GET", "/v1/keys/current").catch(() => {});
  pollUntilAborted(new AbortController().signal, KEY_POLL_MS, checkKey);
}
