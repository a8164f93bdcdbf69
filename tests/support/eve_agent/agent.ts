import { existsSync } from "node:fs";
import { defineAgent } from "eve";
import { mockModel } from "eve/evals";

// The message is the script: FAIL, APPROVE, DELEGATE <message>, or WAIT <file> until that file exists.
export default defineAgent({
  modelContextWindowTokens: 100000,
  model: mockModel(async ({ messages, userMessages, tools, toolResults }) => {
    const message = userMessages[0];
    const gate = /WAIT (\S+)/.exec(message)?.[1];
    while (gate && !existsSync(gate)) await new Promise((wake) => setTimeout(wake, 50));
    if (message.startsWith("FAIL")) throw new Error("the model broke");
    if (toolResults.length) return `saw ${JSON.stringify([toolResults, messages])}`;
    if (message.startsWith("APPROVE")) return { toolCalls: [{ name: "guarded", input: { cents: 5 } }] };
    if (message.startsWith("DELEGATE")) return { toolCalls: [{ name: "layover", input: { message: message.slice(9) } }] };
    const structured = tools.find((tool) => /final_output|reply/.test(tool.name));
    if (structured) return { toolCalls: [{ name: structured.name, input: { answer: 42 } }] };
    return `echo: ${message}`;
  }),
});
