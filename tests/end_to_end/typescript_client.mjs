// Makes calls with the official TypeScript client, and prints what it saw as JSON.
import { createRequire } from "node:module";

const { modules, command, calls } = JSON.parse(process.argv[2]);
const require = createRequire(modules + "/");
const { Client } = require("@modelcontextprotocol/client");
const { StdioClientTransport } = require("@modelcontextprotocol/client/stdio");

const seen = { results: [], progress: [], asked: [] };
const client = new Client({ name: "typescript", version: "1" }, { capabilities: { sampling: {}, elicitation: {} } });
client.setRequestHandler("sampling/createMessage", async (request) => {
  seen.asked.push(request.params.messages[0].content.text);
  return { role: "assistant", model: "none", content: { type: "text", text: "Hello" } };
});
client.setRequestHandler("elicitation/create", async (request) => {
  seen.asked.push(request.params.message);
  return { action: "accept", content: { name: "Sam" } };
});
await client.connect(new StdioClientTransport({ command: command[0], args: command.slice(1), env: process.env }));
seen.tools = (await client.listTools()).tools.map((tool) => tool.name);
for (const [name, args] of calls) {
  const onprogress = (update) => seen.progress.push(update.progress);
  seen.results.push(await client.callTool({ name, arguments: args }, { onprogress }));
}
await client.close();
console.log(JSON.stringify(seen));
