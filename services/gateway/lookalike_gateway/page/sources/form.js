import { listSources, putSource } from "../api/sources.js";
import { createActionListener, createChoice, createField, createNameField } from "../ui/controls.js";
import { openFormDialog } from "../ui/dialog.js";
import { createElement } from "../ui/dom.js";

/** `[interval_s, label]`. The first is the API's default. */
const INTERVALS = [
  [300, "Every 5 minutes"],
  [3600, "Every hour"],
  [86_400, "Every day"],
  ["", "Only on request"],
];

/** Opens the form that adds a source to `collection`, and calls `onCreated` afterwards. */
export function openSourceDialog(collection, onCreated) {
  async function submitForm(event) {
    const form = new FormData(event.target);
    const [name, location] = [form.get("name"), form.get("location").trim()];
    // A PUT would replace the existing source.
    if ((await listSources(collection)).some((source) => source.name === name))
      throw new Error(`“${name}” exists already. Choose another name.`);
    await putSource(collection, name, {
      [location.includes("://") ? "url" : "path"]: location,
      id_prefix: form.get("id_prefix"),
      interval_s: Number(form.get("interval_s")) || null,
      prune: form.has("prune"),
    });
    dialog.close();
    await onCreated();
  }

  const createInput = (name, attributes) =>
    createElement("input", { name, autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...attributes });
  const intervalSelect = createElement(
    "select",
    { name: "interval_s" },
    INTERVALS.map(([value, label]) => createElement("option", { value }, label)),
  );
  const dialog = openFormDialog(
    "Add a source",
    createElement(
      "form.stack",
      { onsubmit: createActionListener(submitForm) },
      createNameField(),
      createField(
        "Folder or bucket",
        createInput("location", { required: true }),
        "A folder on the server, such as /photos, or an S3 address, such as s3://bucket/photos. Its files are only read.",
      ),
      createElement(
        "div.columns",
        createField("Scan", intervalSelect),
        createField("Start each id with", createInput("id_prefix", { maxlength: 200, placeholder: "photos/" })),
      ),
      createChoice(
        "checkbox",
        "prune",
        "on",
        "Delete images whose files are gone",
        "Their metadata is deleted with them. Otherwise they stay searchable.",
      ),
      createElement("div.row.end", createElement("button.primary", "Add and scan")),
    ),
  );
}
