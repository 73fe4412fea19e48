import { createButton, createField } from "../ui/controls.js";
import { createElement, reconcileChildren } from "../ui/dom.js";

const ENCODING_LABELS = {
  cp850: "Western Europe",
  cp437: "United States",
  cp852: "Central Europe",
  cp866: "Cyrillic",
  cp737: "Greek",
  cp857: "Turkish",
  cp932: "Japanese",
  gbk: "Simplified Chinese",
  cp950: "Traditional Chinese",
  cp949: "Korean",
};

/** Returns the list item that asks for the encoding of an archive, by showing one of its names in each. */
function createRow(uploader, request) {
  const { entry, decodedNames } = request;
  const options = Object.entries(decodedNames).map(([value, name]) =>
    createElement(
      "option",
      { value },
      `${name.split("/").findLast((part) => /[^ -~]/.test(part)) ?? name} (${ENCODING_LABELS[value] ?? value})`,
    ),
  );
  const select = createElement("select", options);
  const createAction = (label, getEncoding, kind) =>
    createButton(label, () => uploader.resolveEncoding(request, getEncoding()), {
      kind,
      "aria-label": `${label}: ${entry.id}`,
    });
  return createElement(
    "li",
    createElement(
      "div.grow.stack",
      createElement(
        "div",
        createElement("b", entry.id),
        createElement("p.muted", "This archive does not say which alphabet its file names are in."),
      ),
      createField("Which name reads right?", select),
      createElement(
        "div.row",
        createAction("Add", () => select.value, "primary"),
        createAction("Skip", () => undefined),
      ),
    ),
  );
}

/** Returns the upload panel's list of `uploader.encodingRequests`, which updates itself. */
export function createEncodingSection(uploader) {
  const list = createElement("ul.rows.encodings", { "aria-label": "Archives with unreadable names" });
  let rows = new Map();
  uploader.addEventListener("change", () => {
    rows = new Map(
      uploader.encodingRequests.map((request) => [request, rows.get(request) ?? createRow(uploader, request)]),
    );
    reconcileChildren(list, [...rows.values()]);
    list.hidden = !rows.size;
  });
  return list;
}
