import { defineTool } from "eve/tools";
import { always } from "eve/tools/approval";

export default defineTool({
  description: "Needs approval.",
  inputSchema: { type: "object", properties: { cents: { type: "number" } } },
  approval: always(),
  execute: async () => "guarded ran",
});
