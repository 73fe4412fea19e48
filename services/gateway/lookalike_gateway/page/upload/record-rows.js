import { createButton, createIconButton } from "../ui/controls.js";
import { createElement, reconcileChildren } from "../ui/dom.js";
import { downloadFile } from "../ui/download.js";
import { formatNumber } from "../ui/format.js";
import { chooseFiles } from "./entries.js";
import { hasArchiveSuffix } from "./filenames.js";
import { MAX_LISTED_RECORDS } from "./outcomes.js";

/** Returns the button that selects a file in place of the failed `id`, and passes its entry to `onChosen`. */
export function createReplacementButton(id, onChosen) {
  async function chooseReplacement() {
    const [{ file } = {}] = (await chooseFiles({})) ?? [];
    if (!file) return;
    const keepsId = !hasArchiveSuffix(id) && !hasArchiveSuffix(file.name);
    onChosen({ id: keepsId ? id : id.slice(0, id.lastIndexOf("/") + 1) + file.name, file });
  }
  return createIconButton("upload", `Choose another file for ${id}`, chooseReplacement);
}

/** Returns the list item for `record`. */
function createRow(record, sendAgain, retryVerb) {
  const { id, outcome, reason, file } = record;
  const sendRecord = () => sendAgain([record], [record]);
  const actions = outcome !== "skipped" && [
    file &&
      (outcome === "failed"
        ? createIconButton("retry", `${retryVerb} ${id}`, sendRecord)
        : createButton("Send", sendRecord, { "aria-label": `Send ${id}` })),
    (outcome === "failed" || !file) && createReplacementButton(id, (entry) => sendAgain([record], [entry])),
  ];
  return createElement(
    "li",
    createElement("div.grow", createElement("b", id), createElement("p.muted", reason)),
    actions,
  );
}

/**
 * Returns `{element, update}` for the first records of `list` that have one of `outcomes`, and a download of all.
 * `sendAgain(records, entries)` uploads `entries` in place of `records`.
 */
export function createRecordRows(list, outcomes, { label, sendAgain, retryVerb = "Retry" }) {
  const iterateRecords = () => outcomes.values().flatMap((outcome) => list[outcome]);
  const downloadRecords = () => {
    const lines = [...iterateRecords().map(({ id, reason }) => `${id}: ${reason}\n`)];
    downloadFile("files-not-added.txt", new Blob(lines, { type: "text/plain" }));
  };
  const rowList = createElement("ul.rows", { "aria-label": label, tabindex: 0 });
  const remainderText = createElement("small.grow");
  const remainder = createElement(
    "div.row",
    remainderText,
    createButton("Download the list", downloadRecords, { iconName: "download" }),
  );
  const element = createElement("div.records", rowList, remainder);
  let rows = new Map();

  function update() {
    const recordCount = outcomes.reduce((sum, outcome) => sum + list[outcome].size, 0);
    const records = [...iterateRecords().take(MAX_LISTED_RECORDS)];
    rows = new Map(records.map((record) => [record, rows.get(record) ?? createRow(record, sendAgain, retryVerb)]));
    reconcileChildren(rowList, [...rows.values()]);
    element.hidden = !recordCount;
    remainder.hidden = recordCount <= MAX_LISTED_RECORDS;
    remainderText.textContent = `These are the first ${MAX_LISTED_RECORDS} of ${formatNumber(recordCount)}.`;
  }

  return { element, update };
}
