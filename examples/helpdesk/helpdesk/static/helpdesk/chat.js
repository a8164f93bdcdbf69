// The server has the whole conversation. Each run begins with a snapshot of it, so a reload is just one more run.
const [form, log, suggestions, status, notice] = ["send", "messages", "suggestions", "status", "notice"].map((id) =>
  document.getElementById(id),
);
const PAUSE_MS = 2000;
const DRAFT = `draft:${form.dataset.user}`;
// The API's errors and the tools' results are written for programmers and models. Customers read these.
const WORDS = {
  permission: "A colleague is looking at this. You can close this page, and come back later.",
  event: "Waiting for the bank.",
  timer: "I will be back shortly.",
  provider: "This is taking longer than usual.",
  working: "One moment…",
  offline: "Reconnecting…",
  cancelled: "We have closed this request. Write again if you still need help.",
  failed: "Sorry, something went wrong on our side. Please write again.",
  notSent: "We could not take that message. Try again, or make it shorter.",
  tooLate: "That question was closed before your answer reached us.",
  byOther: "A colleague answered for you:",
};
const newId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

let messages = []; // in AG-UI's shape
let state = ""; // the line under them
let interrupt; // the open question
let outgoing; // what the customer is sending, until the server has it
let connection;

// Talking to Layover

// A run ends when the agent is idle or has asked something. Staff or another tab may act after that, so run again.
async function follow() {
  connection?.abort();
  const { signal } = (connection = new AbortController());
  while (!signal.aborted) {
    const hasEnded = await run(signal).catch(() => false);
    if (!hasEnded && !signal.aborted) state = WORDS.offline;
    draw();
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    if (!outgoing) await new Promise(requestAnimationFrame); // which waits while the tab is hidden
  }
}

// Sending the same message or answer again starts nothing twice.
async function run(signal) {
  const headers = { "Content-Type": "application/json", "X-CSRFToken": form.csrfmiddlewaretoken.value };
  const body = JSON.stringify({ threadId: "support", runId: newId(), messages: [], ...outgoing?.input });
  const response = await fetch(form.action, { method: "POST", headers, body, signal });
  if (response.status === 401 || response.status === 403) location.reload(); // logged out: this leads to the login
  else if (outgoing && response.status >= 400 && response.status < 500) {
    finishSending(WORDS.notSent);
    return true;
  }
  if (!response.ok) return false;

  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", piece; !(piece = await reader.read()).done && !signal.aborted; draw()) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    const events = lines.filter((line) => line.startsWith("data: ")).map((line) => JSON.parse(line.slice(6)));
    events.forEach(apply);
    if (events.some(({ type }) => type === "RUN_FINISHED" || type === "RUN_ERROR")) return true;
  }
  return false;
}

function apply(event) {
  switch (event.type) {
    case "MESSAGES_SNAPSHOT":
      messages = event.messages;
      if (outgoing) finishSending(isTooLate(outgoing) ? WORDS.tooLate : "");
      break;
    case "TEXT_MESSAGE_START":
      messages.push({ role: event.role, content: "" });
      break;
    case "TEXT_MESSAGE_CONTENT":
      messages.at(-1).content += event.delta;
      break;
    case "TOOL_CALL_START":
      messages.push({ toolCalls: [{ id: event.toolCallId, function: { name: event.toolCallName, arguments: "" } }] });
      break;
    case "TOOL_CALL_ARGS":
      toolCall(event.toolCallId).function.arguments += event.delta;
      break;
    case "TOOL_CALL_RESULT":
      messages.push(event);
      break;
    case "CUSTOM": // all that the turn now waits for
      state = event.value.map((wait) => WORDS[wait.kind]).find(Boolean) ?? WORDS.working;
      if (!event.value.some((wait) => wait.kind === "question")) interrupt = undefined;
      break;
    case "RUN_FINISHED":
      state = event.outcome?.type === "cancelled" ? WORDS.cancelled : "";
      interrupt = event.outcome?.interrupts?.[0];
      break;
    case "RUN_ERROR":
      state = event.code === "failed" || event.code === "refused" ? WORDS.failed : "";
      interrupt = undefined;
  }
}

const toolCall = (id) => messages.flatMap((message) => message.toolCalls ?? []).find((call) => call.id === id);
const argumentsOf = (call) => JSON.parse(call?.function.arguments || "{}") ?? {};
// A question that was cancelled or timed out has a result too, but that is no answer.
const answerTo = (id) => messages.find((message) => message.toolCallId === id && message.metadata?.ok);

// Sending

function send(text, isTyped) {
  if (outgoing || !text.trim()) return;
  const input = interrupt
    ? { resume: [{ interruptId: interrupt.id, status: "resolved", payload: text }] }
    : { messages: [{ id: newId(), role: "user", content: text }] };
  outgoing = { input, text, isTyped, question: interrupt?.toolCallId };
  notice.textContent = "";
  draw();
  status.scrollIntoView();
  follow();
}

const isTooLate = ({ question, text }) => question && answerTo(question)?.content !== text;

// Text leaves the box only once it is in the conversation, and what was typed after it stays.
function finishSending(problem) {
  if (!problem && outgoing.isTyped && form.text.value.startsWith(outgoing.text)) {
    sessionStorage[DRAFT] = form.text.value = form.text.value.slice(outgoing.text.length);
  }
  notice.textContent = problem;
  outgoing = undefined;
}

// Drawing

function* bubbles() {
  for (const { role, content, toolCalls = [] } of messages) {
    if (content && role !== "tool") yield [role, content];
    for (const call of toolCalls.filter((call) => call.function.name === "ask")) {
      const [{ question }, answer] = [argumentsOf(call), answerTo(call.id)];
      if (question) yield ["assistant", question];
      if (answer) yield answer.metadata.byOther ? ["note", `${WORDS.byOther} ${answer.content}`] : ["user", answer.content];
    }
  }
}

function draw() {
  const view = log.parentElement;
  const isAtEnd = view.scrollHeight - view.scrollTop - view.clientHeight < 20;
  const offered = (interrupt && argumentsOf(toolCall(interrupt.toolCallId)).suggestions) ?? [];
  fill(log, "p", [...bubbles()]);
  fill(suggestions, "button", offered.map((text) => ["", text]));
  fill(status, "span", [["", state]]);
  for (const button of [...suggestions.children, form.querySelector("button")]) button.disabled = Boolean(outgoing);
  if (isAtEnd) view.scrollTop = view.scrollHeight;
}

// Change only what differs, so that the focus and any selected text stay.
function fill(parent, tag, items) {
  while (parent.children.length > items.length) parent.lastChild.remove();
  items.forEach(([className, textContent], index) => {
    const child = parent.children[index] ?? parent.appendChild(document.createElement(tag));
    if (child.className !== className || child.textContent !== textContent) Object.assign(child, { className, textContent });
  });
}

suggestions.onclick = ({ target }) => void (target.matches("button") && send(target.textContent, false));
form.onsubmit = (event) => {
  event.preventDefault();
  send(form.text.value, true);
};
form.text.oninput = () => (sessionStorage[DRAFT] = form.text.value); // so that it outlasts a reload or a login
form.text.value ||= sessionStorage[DRAFT] ?? "";
follow();
