import { hasRole } from "../api/session.js";
import { deleteWatch, getWatch, listWatches, putWatch } from "../api/watches.js";
import { formatRoute } from "../route.js";
import { createButton, createEmptyState, createIconButton, showToast } from "../ui/controls.js";
import { confirmDeletion } from "../ui/dialog.js";
import { createElement, replaceChildren } from "../ui/dom.js";
import { formatCount, formatNumber, formatValue } from "../ui/format.js";
import { createFailureList, createPolledList } from "../ui/polled-list.js";
import { openCopyWatchDialog } from "./definition.js";
import { createProgressLine, createReviewRoute, formatDefinition, STATUS_LABELS } from "./summary.js";

/** Returns the card of the watch `name`, for `createPolledList`. */
function createWatchCard(collection, name, reload) {
  const body = createElement("div.stack");

  async function retryFailures() {
    // The definition is read again, because repeating a stale one would revert a concurrent change.
    const { reference_collection, query, set_metadata } = await getWatch(collection, name);
    await putWatch(collection, name, { reference_collection, query, set_metadata });
    await reload();
  }

  async function confirmWatchDeletion() {
    const consequence =
      "Its matches and verdicts are deleted for good. The images stay, and so does the metadata that it has set.";
    if (!(await confirmDeletion(`Delete the watch ${name}?`, consequence))) return;
    await deleteWatch(collection, name);
    showToast(`Deleted ${name}.`);
    await reload();
  }

  const failureList = createFailureList(
    hasRole("write") && createButton("Check them again", retryFailures, { iconName: "retry" }),
  );
  const linkLabel = hasRole("write") ? "Review" : "Matches";
  const heading = createElement(
    "div.row",
    createElement("h2.grow", name),
    createElement(
      "a.button",
      { href: formatRoute(createReviewRoute(collection, name)), "aria-label": `${linkLabel}: ${name}` },
      linkLabel,
    ),
    hasRole("write") && createIconButton("trash", `Delete the watch ${name}`, confirmWatchDeletion),
  );

  function update(watch) {
    const { counts, error, failures, skipped, set_metadata: patch } = watch;
    const countTags = Object.entries(STATUS_LABELS).map(([status, label]) =>
      createElement(
        `span.tag.${counts[status] ? status : "zero"}`,
        `${formatNumber(counts[status])} ${label.toLowerCase()}`,
      ),
    );
    replaceChildren(
      body,
      createElement(
        "div",
        createElement("p", formatDefinition(watch)),
        patch && createElement("p.muted", `Sets ${formatValue(patch)} on each match`),
      ),
      createElement("div.row", countTags, createProgressLine(watch)),
      error && createElement("p.error-message", error),
      skipped.length > 0 &&
        createElement("p.notice", `Since a reindex, these deleted examples no longer count: ${skipped.join(", ")}`),
    );
    failureList.update(
      `${formatCount(counts.failed, "image")} could not be checked`,
      counts.failed,
      failures.map((failure) => (failure.is_reference ? { ...failure, id: `${failure.id} (a reference)` } : failure)),
    );
  }

  return { element: createElement("li.card.stack.padded", heading, body, failureList.element), update };
}

/** Resolves to the view that lists, creates and deletes the watches of `collection`. */
export async function createWatchesView({ collection, signal }) {
  const helpText = [
    "A watch checks every image that this collection has or gets, and lists the matches for review. ",
    hasRole("write")
      ? "To make one, search and press “Save as a watch”."
      : "Making one needs a key with the write role.",
  ];
  const { element: list } = await createPolledList({
    label: "Watches",
    fetchItems: () => listWatches(collection, signal),
    createCard: (name, reload) => createWatchCard(collection, name, reload),
    emptyState: createEmptyState("eye", "No watches yet", helpText),
    signal,
  });
  const addButton =
    hasRole("write") &&
    collection.methods.includes("copies") &&
    createButton("Watch for copies", () => openCopyWatchDialog(collection), {
      iconName: "add",
      kind: "plain.align-end",
    });
  const toolbar = createElement("div.toolbar", createElement("h1", "Watches"), addButton);
  return { element: createElement("div.page.narrow", toolbar, list), title: `Watches of ${collection.name}` };
}
