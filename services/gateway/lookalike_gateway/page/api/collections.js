import { requestJson } from "./http.js";

/** Resolves to `{collections, next}`: up to `limit` collections in name order, with the optional `prefix`. */
export function listCollections({ limit, prefix, after }, signal) {
  return requestJson("GET", "/v1/collections", { query: { limit, prefix: prefix || undefined, after }, signal });
}

/** Resolves to the collection `name`, or to undefined if the key can access none of that name. */
export async function findCollection(name, signal) {
  const { collections } = await listCollections({ limit: 1, prefix: name }, signal);
  return collections.find((collection) => collection.name === name);
}
