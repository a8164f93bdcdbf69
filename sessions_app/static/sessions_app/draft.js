// Shows what the model is writing, until the page has it. A hidden tab has no stream: a browser allows only six for a site.
(() => {
  let box, source;

  function follow() {
    const wanted = document.hidden ? null : document.querySelector(".lay-draft");
    if (wanted === box) return;
    source?.close();
    box = wanted;
    if (!box) return;
    source = new EventSource(box.dataset.stream);
    source.onmessage = ({ data }) => show(JSON.parse(data));
  }

  function show(event) {
    const text = box.querySelector("div");
    if (event.type === "TEXT_MESSAGE_CONTENT") text.append(event.delta);
    else if (["TEXT_MESSAGE_START", "MESSAGES_SNAPSHOT"].includes(event.type)) text.replaceChildren();
    else if (["RUN_FINISHED", "RUN_ERROR"].includes(event.type)) source.close();
    box.hidden = !text.hasChildNodes();
  }

  for (const name of ["htmx:afterSettle", "visibilitychange"]) document.addEventListener(name, follow);
  follow();
})();
