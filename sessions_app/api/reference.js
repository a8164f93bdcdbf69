const QUIET_MILLISECONDS = 2000;

// Swagger UI shows a response only when it is whole, and the stream of a parked turn may stay open for days.
async function fetchUntilQuiet(url, request) {
  const response = await fetch(url, request);
  if (!response.headers.get("Content-Type")?.startsWith("text/event-stream")) return response;
  const reader = response.body.getReader();
  const chunks = [];
  for (;;) {
    const timer = setTimeout(() => reader.cancel(), QUIET_MILLISECONDS);
    const { done, value } = await reader.read();
    clearTimeout(timer);
    if (done) return new Response(new Blob(chunks), response);
    chunks.push(value);
  }
}

const domNode = document.getElementById("reference");
SwaggerUIBundle({
  url: domNode.dataset.document,
  domNode,
  validatorUrl: null,
  requestInterceptor: (request) => Object.assign(request, { userFetch: fetchUntilQuiet }),
});
