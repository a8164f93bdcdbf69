// Drives the real AG-UI client. Each line of input is a run. Each of output is an event, or the end of a run.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const require = createRequire(`${process.argv[2]}/`);
const { AbstractAgent, HttpAgent } = require("@ag-ui/client");
const { from } = require("rxjs");

class Replay extends AbstractAgent {
  run() {
    return from(this.events);
  }
}

const say = (line) => console.log(JSON.stringify(line));
let agent;
for await (const line of createInterface({ input: process.stdin })) {
  const { open, messages = [], events, ...parameters } = JSON.parse(line);
  if (open) agent = open.url ? new HttpAgent(open) : new Replay(open);
  agent.events = events;
  agent.addMessages(messages);
  const error = await agent.runAgent(parameters, { onEvent: ({ event }) => say({ event }) }).then(() => null, String);
  say({ messages: agent.messages, error });
}
