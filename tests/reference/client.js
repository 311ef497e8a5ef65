// Drives codeward with the official client, and prints what it saw as JSON.
// The argument is JSON too: {command, args} for stdio, or {url, token} for HTTP.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const { command, args, url, token } = JSON.parse(process.argv[2]);
const requestInit = { headers: { Authorization: `Bearer ${token}` } };
const client = new Client({ name: "test", version: "1" }, { capabilities: { elicitation: {} } });

// The person says yes only once the client has heard twice that the call is alive.
let heardTwice;
const patience = new Promise((resolve) => (heardTwice = resolve));
client.setRequestHandler(ElicitRequestSchema, async () => {
  await patience;
  return { action: "accept", content: { approved: true } };
});

await client.connect(
  url
    ? new StreamableHTTPClientTransport(new URL(url), { requestInit })
    : new StdioClientTransport({ command, args, env: process.env }),
);
const run = (code, options) =>
  client.callTool({ name: "execute_code", arguments: { code } }, undefined, options).then(
    (result) => result.structuredContent.result ?? result.content[0].text,
    (error) => error.message,
  );

const { tools } = await client.listTools();
const found = await client.callTool({ name: "find_tools", arguments: { query: "add two numbers" } });
const sum = await run("await call_tool('get-sum', a=2, b=3)");

const slow = "import time\ntime.sleep(8)\n'finished'";
const progress = [];
const [unaided, aided, approved] = await Promise.all([
  run(slow, { timeout: 6000 }),
  run(slow, { timeout: 6000, resetTimeoutOnProgress: true, onprogress: () => {} }),
  run("await echo(message='yes')", {
    onprogress: (news) => progress.push(news.progress) === 2 && heardTwice(),
  }),
]);
console.log(JSON.stringify({ tools, found, sum, unaided, aided, approved, progress }));
await client.close();
