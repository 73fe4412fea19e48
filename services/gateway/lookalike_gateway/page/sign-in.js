import { signInWithKey } from "./api/session.js";
import { createActionListener, createField } from "./ui/controls.js";
import { createElement } from "./ui/dom.js";

const INVALID_KEY_MESSAGE = "That key is not valid. Check that all of it was copied, and that it has not been revoked.";

/** Returns the sign-in form, showing `errorMessage` if it is defined. */
export function createSignInView(errorMessage, onSignedIn) {
  const input = createElement("input", {
    type: "password",
    required: true,
    autocomplete: "current-password",
    autofocus: true,
  });
  const errorElement = createElement("p.error-message", { role: "alert" }, errorMessage);

  async function submitKey() {
    const secret = input.value.trim();
    try {
      // The Authorization header accepts only printable ASCII.
      if (!/^[ -~]+$/.test(secret)) throw new Error(INVALID_KEY_MESSAGE);
      await signInWithKey(secret);
    } catch (error) {
      errorElement.textContent = error.status === 401 ? INVALID_KEY_MESSAGE : error.message;
      return;
    }
    await onSignedIn();
  }

  const element = createElement(
    "form.card.sign-in",
    { onsubmit: createActionListener(submitKey) },
    createElement("h1", "Sign in"),
    createElement("p.muted", "Open the link that ", createElement("code", "lookalike up"), " printed, or enter a key."),
    errorElement,
    createField("API key", input),
    createElement("button.primary", "Sign in"),
    createElement(
      "small",
      "The admin key is in the file ",
      createElement("code", "admin-key"),
      " in the data folder. This browser keeps the key until you sign out.",
    ),
  );
  return { element, title: "Sign in" };
}
