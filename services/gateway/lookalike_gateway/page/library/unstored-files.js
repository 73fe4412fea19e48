import { createButton } from "../ui/controls.js";
import { createElement } from "../ui/dom.js";
import { getUnstoredList } from "../upload/outcomes.js";
import { addEntries } from "../upload/panel.js";
import { createRecordRows } from "../upload/record-rows.js";

/** Returns the number of files of `collection` that this tab could not store on the server. */
export function countUnstoredFiles(collection) {
  const { failed, unsent } = getUnstoredList(collection);
  return failed.size + unsent.size;
}

/** Returns the section that lists those files, and updates itself until `signal` aborts. */
export function createUnstoredSection(collection, signal) {
  const list = getUnstoredList(collection);
  const rows = createRecordRows(list, ["failed", "unsent"], {
    label: "Files that were not stored",
    sendAgain: (records, entries) => addEntries(collection, entries, records),
    retryVerb: "Resend",
  });
  const element = createElement(
    "section.stack.unstored",
    createElement(
      "div.row",
      createElement(
        "div.grow",
        createElement("h2", "Not stored"),
        createElement("p.muted", "These files were refused or not sent, so only this browser tab lists them."),
      ),
      createButton("Clear the list", () => list.removeRecords(list.getRecords())),
    ),
    rows.element,
  );
  rows.element.classList.add("card");

  function renderSection() {
    rows.update();
    element.hidden = !countUnstoredFiles(collection);
  }

  list.addEventListener("change", renderSection, { signal });
  // An error leaves a resolved failure in the list until the next visit.
  list.removeResolved(collection).catch(() => {});
  renderSection();
  return element;
}
