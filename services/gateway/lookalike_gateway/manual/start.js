document.documentElement.classList.toggle("dark-mode", matchMedia("(prefers-color-scheme: dark)").matches);

/** Returns `request`, or throws if its JSON body still has a placeholder of a template. */
function rejectPlaceholders(request) {
  const placeholder = typeof request.body === "string" && request.body.match(/"(<(?:the|a|your) [^"<>]+>)"/)?.[1];
  if (placeholder) throw new Error(`Nothing was sent. Replace ${placeholder} in the body.`);
  return request;
}

SwaggerUIBundle({
  url: "/openapi.json",
  dom_id: "#manual",
  // By default, Swagger UI sends the document's URL to an external validator.
  validatorUrl: null,
  requestInterceptor: rejectPlaceholders,
  // After the interceptor throws, there is no mutated request to show.
  showMutatedRequest: false,
  syntaxHighlight: false,
  // Rendering every schema at the start is slow, and each operation shows its own.
  defaultModelsExpandDepth: 0,
});
