// A record is an entry that was not added: `{id, outcome, reason}`, where `outcome` is `failed`, `unsent` or `skipped`.
// It has the entry's `file`, unless it is a member of the archive `archiveId` or was restored after a reload.
// A failure that the server reported has the `sha256` that its id then held (or null), and `isStored`.

import { keyStorage } from "../api/http.js";

const STORAGE_ITEM = "lookalike-unstored-files";
const MAX_SAVED_RECORDS = 10_000;
const MAX_FILTER_LENGTH = 3000;
export const MAX_LISTED_RECORDS = 100;

/** Records, in one `Set` for each outcome. Dispatches `change` when they change. */
export class RecordList extends EventTarget {
  failed = new Set();
  unsent = new Set();
  skipped = new Set();

  constructor(records = []) {
    super();
    this.addRecords(records);
  }

  getRecords() {
    return [...this.failed, ...this.unsent, ...this.skipped];
  }

  addRecords(records) {
    for (const record of records) this[record.outcome].add(record);
    if (records.length) this.dispatchEvent(new Event("change"));
  }

  removeRecords(records) {
    const removedRecords = records.filter((record) => this[record.outcome].delete(record));
    if (removedRecords.length) this.dispatchEvent(new Event("change"));
  }

  /** Removes the records that `entries` supersede: those of the same file or archive, and failures with their ids. */
  removeSuperseded(entries) {
    const entriesById = Map.groupBy(entries, ({ id }) => id);
    const isSuperseded = ({ id, outcome, file, archiveId }) =>
      entriesById.has(archiveId) ||
      entriesById.get(id)?.some((entry) => outcome === "failed" || !file || file.size === entry.file.size);
    this.removeRecords(this.getRecords().filter(isSuperseded));
  }

  /** Removes the listed failures that the server no longer has, or whose ids have since received an image. */
  async removeResolved(collection) {
    const records = [...this.failed.values().take(MAX_LISTED_RECORDS)].filter(({ sha256 }) => sha256 !== undefined);
    const images = await fetchImages(collection, records);
    const isResolved = ({ id, sha256, isStored }) => {
      const image = images.get(id);
      if (!image) return isStored;
      return image.status === "ready" && !image.replacement_error && (isStored || image.sha256 !== sha256);
    };
    this.removeRecords(records.filter(isResolved));
  }
}

/** Resolves to the images of `collection` that have the ids of `records`, by id. Requests have short URLs. */
export async function fetchImages(collection, records) {
  let totalLength = 0;
  const getBatchIndex = (id) => Math.floor((totalLength += encodeURIComponent(id).length + 9) / MAX_FILTER_LENGTH);
  const images = new Map();
  const ids = records.map(({ id }) => id);
  for (const batch of Map.groupBy(ids, getBatchIndex).values()) {
    const page = await collection.listImages({ filter: JSON.stringify({ $id: { in: batch } }), limit: batch.length });
    for (const image of page.images) images.set(image.id, image);
  }
  return images;
}

const savedRecords = JSON.parse(sessionStorage.getItem(STORAGE_ITEM)) ?? [];
const unstoredLists = new Map(savedRecords.map(([name, records]) => [name, new RecordList(records)]));

/** Returns the failed and unsent files of `collection` that the server does not list. They last as long as the tab. */
export function getUnstoredList({ name }) {
  if (!unstoredLists.has(name)) unstoredLists.set(name, new RecordList());
  return unstoredLists.get(name);
}

export function deleteUnstoredList({ name }) {
  unstoredLists.delete(name);
}

/** Saves the unstored lists for the next page load, or deletes them after a sign-out. */
export function saveUnstoredLists() {
  if (!keyStorage.getSecret()) return sessionStorage.removeItem(STORAGE_ITEM);
  const serializeRecord = ({ id, outcome, reason, archiveId, sha256 }) => ({ id, outcome, reason, archiveId, sha256 });
  const serializeList = (list) => list.getRecords().slice(0, MAX_SAVED_RECORDS).map(serializeRecord);
  const lists = [...unstoredLists].map(([name, list]) => [name, serializeList(list)]);
  sessionStorage.setItem(STORAGE_ITEM, JSON.stringify(lists));
}

addEventListener("pagehide", saveUnstoredLists);
