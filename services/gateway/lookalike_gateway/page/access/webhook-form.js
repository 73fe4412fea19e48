import { createWebhook } from "../api/access.js";
import { createActionListener, createChoice, createField } from "../ui/controls.js";
import { openFormDialog } from "../ui/dialog.js";
import { createElement } from "../ui/dom.js";
import { confirmScope, createScopeField } from "./scope.js";
import { showSecret } from "./secret.js";

const EVENT_HINTS = {
  "image.ready": "An image has become searchable.",
  "image.failed": "An image could not be added.",
  "image.matched": "A watch has a new match.",
  "job.finished": "An upload, a scan, a reindex or a search for duplicates has ended.",
};

/** Opens the form that registers a webhook, then shows its secret and calls `onCreated`. */
export function openWebhookDialog(onCreated) {
  async function submitForm(event) {
    const form = new FormData(event.target);
    const [url, events, collection] = [form.get("url"), form.getAll("events"), form.get("collection") || undefined];
    if (!/^https?:\/\//i.test(url)) throw new Error("The address must start with https:// or http://.");
    if (!events.length) throw new Error("Choose at least one event.");
    if (!(await confirmScope(collection))) return;
    const { secret } = await createWebhook({ url, events, collection });
    dialog.close();
    showSecret("The webhook's secret", secret, "Your receiver needs it to check the signature of each event.");
    await onCreated();
  }

  const eventChoices = Object.entries(EVENT_HINTS).map(([name, hint]) =>
    createChoice("checkbox", "events", name, name, hint, name !== "image.matched"),
  );
  const dialog = openFormDialog(
    "New webhook",
    createElement(
      "form.stack",
      { onsubmit: createActionListener(submitForm) },
      createField(
        "Address",
        createElement("input", { name: "url", type: "url", required: true, autofocus: true, autocomplete: "off" }),
        "Events are sent here, with the images' metadata.",
      ),
      createElement("fieldset", createElement("legend", "Events"), eventChoices),
      createScopeField(),
      createElement("div.row.end", createElement("button.primary", "Create")),
    ),
  );
}
