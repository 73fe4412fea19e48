import { getCurrentKey } from "../api/session.js";

/** Returns whether the current API key may filter by `field`. A key's field `size` also covers `size.width`. */
export function canUseField(field) {
  return getCurrentKey().fields?.some((name) => field === name || field.startsWith(`${name}.`)) ?? true;
}
