import { createButton } from "../ui/controls.js";
import { openDialog } from "../ui/dialog.js";
import { createElement } from "../ui/dom.js";

/** Shows `secret`, which the server does not return again. Only **Done** closes the dialog without a confirmation. */
export function showSecret(title, secret, helpText) {
  const secretElement = createElement("code.secret", secret);
  const copyStatus = createElement("p.muted.grow", { role: "status" });

  async function copySecret() {
    getSelection().selectAllChildren(secretElement);
    // The Clipboard API exists only in a secure context, which a server on a local network often is not.
    await navigator.clipboard?.writeText(secret);
    copyStatus.textContent = navigator.clipboard ? "Copied." : "Selected. Now copy it.";
  }

  const dialog = openDialog(
    "medium",
    title,
    createElement("p", `${helpText} Copy it now: it is not shown again.`),
    secretElement,
    createElement(
      "div.row.end",
      copyStatus,
      createButton("Copy", copySecret, { iconName: "copies", kind: "primary", autofocus: true }),
      createButton("Done", () => dialog.close()),
    ),
  );
  dialog.hasUnsavedEdits = () => true;
  dialog.discardPrompt = ["Close the secret?", "It cannot be shown again.", "Close it"];
}
