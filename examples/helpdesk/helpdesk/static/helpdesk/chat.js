// The page keeps nothing. Each run begins with a snapshot of the thread, so a reload is just one more run.
const [form, log, question, status] = ["send", "messages", "question", "status"].map((id) => document.getElementById(id));
const WAITS = {
  permission: "A colleague is looking at this. You can close this page, and come back later.",
  event: "Waiting for the bank.",
  timer: "I will be back shortly.",
  provider: "This is taking longer than usual.",
};
const newId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
let connection, interrupt;
const questions = new Set(); // the ids of tool calls whose results are the customer's answers

async function run(input = {}) {
  connection?.abort();
  const { signal } = (connection = new AbortController());
  const headers = { "Content-Type": "application/json", "X-CSRFToken": form.csrfmiddlewaretoken.value };
  const body = JSON.stringify({ threadId: "support", runId: newId(), messages: [], ...input });
  while (!signal.aborted) {
    try {
      const response = await fetch(form.action, { method: "POST", headers, body, signal });
      if (response.status >= 400 && response.status < 500) {
        form.querySelector("button").disabled = false;
        return (status.textContent = (await response.json()).error);
      }
      for await (const event of eventsOf(response)) {
        show(event);
        if (event.type === "RUN_FINISHED" || event.type === "RUN_ERROR") return;
      }
    } catch {
      if (signal.aborted) return;
    }
    status.textContent = "Reconnecting…"; // the same run again starts nothing twice
    await new Promise((resolve) => setTimeout(resolve, 1000));
  }
}

async function* eventsOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", piece; !(piece = await reader.read()).done; ) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    for (const line of lines) if (line.startsWith("data: ")) yield JSON.parse(line.slice(6));
  }
}

function show(event) {
  switch (event.type) {
    case "MESSAGES_SNAPSHOT":
      form.querySelector("button").disabled = false;
      for (const each of [log, question, status]) each.replaceChildren();
      interrupt = undefined;
      event.messages.forEach(showMessage);
      break;
    case "TEXT_MESSAGE_START":
      add(event.role, "");
      break;
    case "TEXT_MESSAGE_CONTENT":
      log.lastChild.append(event.delta);
      break;
    case "CUSTOM":
      status.textContent = event.value.map((wait) => WAITS[wait.kind] ?? "").join(" ");
      break;
    case "RUN_FINISHED":
      if ((interrupt = event.outcome?.interrupts?.[0])) ask();
      break;
    case "RUN_ERROR":
      status.textContent = event.message;
  }
  status.scrollIntoView();
}

function showMessage({ role, content, toolCalls = [], toolCallId }) {
  if (content && role !== "tool") add(role, content);
  if (questions.has(toolCallId)) add("user", content);
  for (const call of toolCalls.filter((call) => call.function.name === "ask_user")) {
    questions.add(call.id);
    add("assistant", JSON.parse(call.function.arguments).question);
  }
}

function ask() {
  if (!questions.has(interrupt.toolCallId)) add("assistant", interrupt.message);
  for (const choice of interrupt.responseSchema.enum ?? []) {
    question.append(Object.assign(document.createElement("button"), { textContent: choice, onclick: () => send(choice) }));
  }
}

function add(role, text) {
  log.append(Object.assign(document.createElement("p"), { className: role, textContent: text }));
}

function send(text) {
  form.querySelector("button").disabled = true; // until the server has it, or another message would replace it
  if (interrupt) run({ resume: [{ interruptId: interrupt.id, status: "resolved", payload: text }] });
  else run({ messages: [{ id: newId(), role: "user", content: text }] });
}

form.onsubmit = (event) => {
  event.preventDefault();
  send(form.text.value);
  form.text.value = "";
};
run();
