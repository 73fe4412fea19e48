let areWarningsEnabled = true;

/** Makes the browser confirm a reload or a navigation while `hasUnsavedWork()` is true, until `signal` aborts. */
export function warnBeforeUnload(hasUnsavedWork, signal) {
  addEventListener("beforeunload", (event) => areWarningsEnabled && hasUnsavedWork() && event.preventDefault(), {
    signal,
  });
}

/** Reloads the page without a confirmation, which could otherwise keep the content of an ended session on screen. */
export function forceReload() {
  areWarningsEnabled = false;
  location.reload();
}
