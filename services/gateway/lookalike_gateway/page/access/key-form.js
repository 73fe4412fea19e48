import { createKey } from "../api/access.js";
import { parseJsonObject } from "../filter/conditions.js";
import { createActionListener, createChoice, createField } from "../ui/controls.js";
import { openFormDialog } from "../ui/dialog.js";
import { createElement } from "../ui/dom.js";
import { confirmScope, createScopeField } from "./scope.js";
import { showSecret } from "./secret.js";

const ROLE_HINTS = {
  search: "Only searches. Restricted, it is safe to publish in a shop's pages.",
  read: "Also lists images, and downloads originals.",
  write: "Also adds, edits and deletes images.",
  admin: "Also deletes collections and, for all collections, manages keys.",
};
/** The label of each option that has a field of its own, by its name in the API. */
export const OPTION_LABELS = {
  origins: "Sites",
  filter: "Filter",
  fields: "Visible fields",
  requests_per_minute: "Requests per minute",
  expires_at: "Expires",
};

function splitLines(text) {
  return text
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean);
}

/** Returns the options of the new key in the `FormData` `form`, which omits the controls that are disabled. */
function readOptions(form) {
  const [origins, fields] = ["origins", "fields"].map((name) => splitLines(form.get(name) ?? ""));
  const filterText = form.get("filter")?.trim();
  const filter = filterText ? parseJsonObject(filterText, "The filter") : {};
  const expiryTime = form.get("expires_at") ? new Date(form.get("expires_at")) : undefined;
  if (expiryTime <= new Date()) throw new Error("The time under “Expires” has passed. Choose a later one.");
  return {
    name: form.get("name").trim(),
    role: form.get("role"),
    collection: form.get("collection") || undefined,
    origins: origins.length ? origins : undefined,
    filter: Object.keys(filter).length ? filter : undefined,
    fields: form.has("fields") ? fields : undefined,
    allow_urls: form.has("allow_urls") || undefined,
    requests_per_minute: Number(form.get("requests_per_minute")) || undefined,
    expires_at: expiryTime?.toISOString(),
  };
}

/** Rethrows `error`, with each option that its message names, and any list index, replaced by the field's label. */
function relabelError(error) {
  const optionPattern = new RegExp(`\`?\\b(${Object.keys(OPTION_LABELS).join("|")})(?:\`|(?:\\.(\\d+))?(?=: ))`, "g");
  const formatLabel = (_, name, index) => `“${OPTION_LABELS[name]}”${index ? `, line ${Number(index) + 1}` : ""}`;
  throw new Error(error.message.replace(optionPattern, formatLabel));
}

/** Opens the form that creates a key, then shows its secret and calls `onCreated`. */
export function openKeyDialog(onCreated) {
  async function submitForm(event) {
    const options = readOptions(new FormData(event.target));
    if (!(await confirmScope(options.collection))) return;
    const { secret } = await createKey(options).catch(relabelError);
    dialog.close();
    showSecret("The new key", secret, "Whoever has this secret can use the key.");
    await onCreated();
  }

  const createOptionField = (name, selector, attributes, hint) =>
    createField(OPTION_LABELS[name], createElement(selector, { name, spellcheck: "false", ...attributes }), hint);
  const textareaAttributes = { rows: 2, autocapitalize: "off" };
  const fieldsField = createOptionField("fields", "textarea", textareaAttributes, "One on each line. None hides all.");
  const searchOptions = createElement(
    "fieldset.stack",
    createOptionField(
      "filter",
      "textarea",
      textareaAttributes,
      'As JSON, such as {"draft": {"not": true}}. The key sees only the images that pass it.',
    ),
    createChoice("checkbox", "limits_fields", "on", "Show only some fields", "Otherwise the key sees all metadata."),
    fieldsField,
    createChoice("checkbox", "allow_urls", "on", "Allow searching by a web address", "The server then fetches it."),
  );

  /** Hides the controls that do not apply, and disables them so that their values are not sent. */
  function updateControls() {
    searchOptions.hidden = searchOptions.disabled = form.elements.role.value !== "search";
    fieldsField.hidden = form.elements.fields.disabled = !form.elements.limits_fields.checked;
  }

  const roleChoices = Object.entries(ROLE_HINTS).map(([role, hint]) =>
    createChoice("radio", "role", role, role, hint, role === "search"),
  );
  const form = createElement(
    "form.stack",
    { onsubmit: createActionListener(submitForm), onchange: updateControls },
    createField(
      "Name",
      createElement("input", { name: "name", required: true, maxlength: 200, autofocus: true, autocomplete: "off" }),
      "What it is for, so that you know when to revoke it.",
    ),
    createElement("fieldset", createElement("legend", "Role"), roleChoices),
    createScopeField(),
    createOptionField(
      "origins",
      "textarea",
      textareaAttributes,
      "The sites whose pages may use it, one on each line, such as https://shop.example.",
    ),
    searchOptions,
    createElement(
      "div.columns",
      createOptionField(
        "requests_per_minute",
        "input",
        { type: "number", min: 1, max: 1e9 },
        "If empty, a search key gets the server's default, and others no limit.",
      ),
      createOptionField("expires_at", "input", { type: "datetime-local" }, "In your time zone. If empty, never."),
    ),
    createElement("div.row.end", createElement("button.primary", "Create")),
  );
  updateControls();
  const dialog = openFormDialog("New key", form);
}
