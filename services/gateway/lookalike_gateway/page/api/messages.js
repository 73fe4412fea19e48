// The API's messages give remedies for a program. These give the remedy for a user of the page.

import { formatCount } from "../ui/format.js";

const MISSING_RESOURCE_PATTERN =
  /^(?:There is|The \w+ has) no (?:searchable )?(collection|image|source|watch|match|job|key|webhook) (["'])(.*?)\2(?:\.| to revoke\.)(?: |$)/;
const NAMED_RESOURCES = ["collection", "image", "source", "watch"];
const VALIDATION_PREFIX_PATTERN = /^The (?:body|form|query string) is not valid\. (?:images(?:\.\d+)?(?:\.id)?: )?/;

function formatDelay(delayS) {
  return delayS > 90 ? formatCount(Math.ceil(delayS / 60), "minute") : formatCount(delayS, "second");
}

function formatNotFound(detail) {
  const [, resource, , name] = detail.match(MISSING_RESOURCE_PATTERN) ?? [];
  if (!resource) return detail;
  return NAMED_RESOURCES.includes(resource)
    ? `There is no ${resource} “${name}”. It may have been deleted.`
    : `This ${resource} no longer exists.`;
}

/** Returns the message for a response with `status` and the RFC 9457 `problem`, which is empty if a proxy sent it. */
export function formatProblem(status, { type, detail }, retryAfterS) {
  const retryText = `Try again in ${retryAfterS > 2 ? formatDelay(retryAfterS) : "a moment"}.`;
  if (status === 429)
    return type === "urn:lookalike:rate-limit"
      ? `Your key has reached its limit of requests per minute. ${retryText}`
      : `Lookalike is busy. ${retryText}`;
  if (!detail)
    return status === 413 ? "This is larger than the server accepts." : `Lookalike is not available. ${retryText}`;
  if (status === 404) return formatNotFound(detail);
  if (status === 403)
    return detail.replace(
      /^This operation needs a key with the role `(\w+)`.*/,
      "Your key does not allow this. Sign in with a key that has the $1 role.",
    );
  if (type === "urn:lookalike:internal")
    return `Lookalike had an internal error. ${detail.replace("See the server log for request id", "Its log has the details under")}`;
  return detail.replace(VALIDATION_PREFIX_PATTERN, "This was refused: ").replace("Retry the request", "Try again");
}
