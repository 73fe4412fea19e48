// Query files are stored in IndexedDB under a token in the URL, so they survive reloads and history navigation.

import { createSearchRoute, navigateTo, readRoute, replaceRoute } from "../route.js";
import { showToast } from "../ui/controls.js";
import { chooseFiles } from "../upload/entries.js";
import { IMAGE_SUFFIXES } from "../upload/filenames.js";

const MAX_STORED_FILES = 20;
const STORE_NAME = "examples";

let databasePromise;

/** Returns a promise for the result of the IndexedDB `request`. */
function promisifyRequest(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

function openDatabase() {
  const request = indexedDB.open("lookalike");
  request.onupgradeneeded = () => request.result.createObjectStore(STORE_NAME);
  return promisifyRequest(request);
}

async function openObjectStore(mode) {
  databasePromise ??= openDatabase();
  return (await databasePromise).transaction(STORE_NAME, mode).objectStore(STORE_NAME);
}

/** Stores `file`, evicts all but the newest `MAX_STORED_FILES` files, and resolves to its token. */
async function storeFile(file) {
  // Tokens sort by age. The random part prevents a shared URL from matching one of the recipient's files.
  const [randomPart] = crypto.getRandomValues(new Uint32Array(1));
  const token = [Date.now(), randomPart, file.size].map((part) => part.toString(36)).join("-");
  // The bytes are stored, because a stored File becomes unreadable when the file on disk changes.
  const record = { name: file.name, type: file.type, bytes: await file.arrayBuffer() };
  const objectStore = await openObjectStore("readwrite");
  objectStore.put(record, token);
  for (const expiredToken of (await promisifyRequest(objectStore.getAllKeys())).slice(0, -MAX_STORED_FILES))
    objectStore.delete(expiredToken);
  return token;
}

/** Navigates to the search by `file`. If the route's file is not stored, `file` replaces it in the same search. */
export async function searchByFile(file) {
  const route = readRoute();
  const isRouteFileMissing = route.file && !(await loadStoredFile(route.file));
  const token = await storeFile(file);
  if (!isRouteFileMissing) return navigateTo(createSearchRoute({ file: token }));
  const expectedSize = route.file.split("-")[2];
  if (!expectedSize || expectedSize === file.size.toString(36) || !(route.box || route.frame))
    return replaceRoute({ file: token });
  showToast(`The link was made with another file, so its ${route.box ? "box" : "page"} was left out.`);
  replaceRoute({ file: token, box: undefined, frame: undefined });
}

/** Opens the file picker and searches by the selected file. */
export async function chooseExampleFile() {
  const entries = await chooseFiles({ accept: ["image/*", ...IMAGE_SUFFIXES].join() });
  if (entries) await searchByFile(entries[0].file);
}

/** Resolves to the `File` stored under `token`, or to undefined. */
export async function loadStoredFile(token) {
  const record = await promisifyRequest((await openObjectStore("readonly")).get(token));
  return record && new File([record.bytes], record.name, { type: record.type });
}

export async function clearStoredFiles() {
  await promisifyRequest((await openObjectStore("readwrite")).clear());
}
