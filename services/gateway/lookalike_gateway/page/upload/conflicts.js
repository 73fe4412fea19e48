import { createButton } from "../ui/controls.js";
import { createElement, reconcileChildren } from "../ui/dom.js";
import { formatCount, formatNumber } from "../ui/format.js";

const MAX_ROWS = 100;
const ACTIONS = { replace: "Replace", keep_both: "Keep both", skip: "Skip" };

/** Returns the list item for `conflict`, with one button per action. */
function createRow(uploader, conflict) {
  const { entry, memberIds, unlistedCount } = conflict;
  const buttons = Object.entries(ACTIONS).map(([action, label]) =>
    createButton(label, () => uploader.resolveConflicts([conflict], action), { "aria-label": `${label}: ${entry.id}` }),
  );
  const suffix = unlistedCount > 0 ? `, and up to ${formatNumber(unlistedCount)} more` : "";
  const members = memberIds.length > 0 && createElement("p.muted", `In this archive: ${memberIds.join(", ")}${suffix}`);
  return createElement(
    "li",
    createElement(
      "div.grow.stack",
      createElement("div", createElement("b", entry.id), members),
      createElement("div.row.nowrap", buttons),
    ),
  );
}

/** Returns the upload panel's list of `uploader.conflicts`, which updates itself. */
export function createConflictSection(uploader) {
  const [summary, list] = [
    createElement("p", { role: "status" }),
    createElement("ul.rows", { "aria-label": "Conflicts" }),
  ];
  const bulkActions = createElement(
    "div.row.nowrap",
    Object.entries(ACTIONS).map(([action, label]) =>
      createButton(action === "keep_both" ? "Keep all" : `${label} all`, () =>
        uploader.resolveConflicts(uploader.conflicts, action),
      ),
    ),
  );
  const section = createElement("div.stack.conflicts", summary, bulkActions, list);
  let rows = new Map();

  uploader.addEventListener("change", () => {
    const { conflicts } = uploader;
    const fileCount = conflicts.reduce((sum, { memberIds }) => sum + (memberIds.length || 1), 0);
    const text = `${formatCount(fileCount, "file has", "files have")} the id of a different image, which is unchanged.`;
    if (summary.textContent !== text) summary.textContent = text;
    const hadFocus = section.contains(document.activeElement);
    rows = new Map(
      conflicts.slice(0, MAX_ROWS).map((conflict) => [conflict, rows.get(conflict) ?? createRow(uploader, conflict)]),
    );
    reconcileChildren(list, [...rows.values()]);
    bulkActions.hidden = conflicts.length < 2;
    section.hidden = !conflicts.length;
    // The focus moves to the panel, not to a button, so that a repeated key press replaces nothing.
    if (hadFocus && (section.hidden || !section.contains(document.activeElement))) section.parentElement.focus();
  });
  return section;
}
