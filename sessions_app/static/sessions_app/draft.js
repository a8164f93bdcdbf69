// Shows what the model is writing, until the page has it. A hidden tab has no stream: a browser allows only six for a site.
(() => {
  let box, source, message;

  function follow() {
    const wanted = document.hidden ? null : document.querySelector(".lay-draft");
    if (wanted === box) return;
    source?.close();
    [box, message] = [wanted, null];
    if (!box) return;
    source = new EventSource(box.dataset.stream);
    source.onmessage = ({ data }) => take(JSON.parse(data));
  }

  function take(event) {
    const text = box.querySelector("div");
    if (event.type === "TEXT_MESSAGE_START") {
      message = event.role === "user" ? null : { id: event.messageId };
      text.replaceChildren();
    } else if (event.type === "MESSAGES_SNAPSHOT") message = null;
    else if (event.type === "TEXT_MESSAGE_CONTENT") text.append(event.delta);
    else if (event.type === "TEXT_MESSAGE_END" && message) message.isFinished = true;
    else if (["RUN_FINISHED", "RUN_ERROR"].includes(event.type)) source.close();
    show();
  }

  function show() {
    const isOnPage = message && document.querySelector(`[data-messages~="${CSS.escape(message.id)}"]`);
    if (box) box.hidden = !message || Boolean(isOnPage) || !box.querySelector("div").hasChildNodes();
  }

  // A finished message stays until the page's next update, so that it does not blink.
  document.addEventListener("htmx:afterSwap", ({ target }) => {
    if (target.id === "lay-live" && message?.isFinished) message = null;
    show();
  });
  for (const name of ["htmx:afterSettle", "visibilitychange"]) document.addEventListener(name, follow);
  follow();
})();
