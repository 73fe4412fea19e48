import { encodePathSegment, requestJson } from "./http.js";

export async function listKeys(signal) {
  return (await requestJson("GET", "/v1/keys", { signal })).keys;
}

/** Resolves to the new key, with its secret. */
export function createKey(options) {
  return requestJson("POST", "/v1/keys", { json: options });
}

export function revokeKey(id) {
  return requestJson("DELETE", `/v1/keys/${encodePathSegment(id)}`);
}

export async function listWebhooks(signal) {
  return (await requestJson("GET", "/v1/webhooks", { signal })).webhooks;
}

/** Resolves to the new webhook, with its secret. */
export function createWebhook(options) {
  return requestJson("POST", "/v1/webhooks", { json: options });
}

export function deleteWebhook(id) {
  return requestJson("DELETE", `/v1/webhooks/${encodePathSegment(id)}`);
}
