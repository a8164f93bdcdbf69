import { defineRemoteAgent } from "eve";
import { bearer } from "eve/agents/auth";

export default defineRemoteAgent({
  url: () => process.env.LAYOVER_AGENT_URL!,
  description: "A Layover agent.",
  auth: bearer(() => process.env.LAYOVER_TOKEN!),
});
