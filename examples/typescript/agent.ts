// An agent of the Vercel AI SDK, whose code calls two of the SDK's tools. One needs approval.
//
// In a project of type "module" that has codeward, ai and zod:  npx tsx agent.ts

import { stepCountIs, tool, ToolLoopAgent, type ModelMessage } from "ai";
import { MockLanguageModelV3 } from "ai/test";
import { Runner } from "codeward";
import { codeTools } from "codeward/ai-sdk";
import { z } from "zod";

const lostOrders = tool({
  description: "The orders that never arrived.",
  inputSchema: z.object({}),
  outputSchema: z.array(z.object({ id: z.int(), total: z.number() })),
  execute: () => [
    { id: 7, total: 12.5 },
    { id: 9, total: 30 },
  ],
});

const refund = tool({
  description: "Sends money back.",
  inputSchema: z.object({ order: z.int(), amount: z.number().positive() }),
  needsApproval: true,
  execute: ({ order, amount }) => console.log(`refunded ${amount.toFixed(2)} on order ${order}`),
});

// This model follows a script, so that the example needs no key. Put a real one in its place.
const code = `orders = await lost_orders()
for order in orders:
    await refund(order=order["id"], amount=order["total"])
sum(order["total"] for order in orders)`;
const model = new MockLanguageModelV3({
  doGenerate: async ({ prompt }) => {
    const last = prompt.at(-1);
    const result = last?.role === "tool" && last.content.find((p) => p.type === "tool-result");
    const input = JSON.stringify({ code });
    return {
      content: result
        ? [{ type: "text", text: `The code gave ${JSON.stringify(result.output)}` }]
        : [{ type: "tool-call", toolCallId: "1", toolName: "execute_code", input }],
      finishReason: { unified: result ? "stop" : "tool-calls", raw: undefined },
      usage: {
        inputTokens: { total: 0, noCache: 0, cacheRead: 0, cacheWrite: 0 },
        outputTokens: { total: 0, text: 0, reasoning: 0 },
      },
      warnings: [],
    };
  },
});

await using runner = await Runner.start();
const tools = await codeTools(runner, { tools: { lost_orders: lostOrders, refund } });
const agent = new ToolLoopAgent({ model, tools, stopWhen: stepCountIs(10) });

const messages: ModelMessage[] = [{ role: "user", content: "Refund the lost orders." }];
const asking = await agent.generate({ messages });
messages.push(...asking.response.messages);

// Nothing has run yet. A real application would show each request to a person.
for (const part of asking.content) {
  if (part.type !== "tool-approval-request") continue;
  console.log(`approving ${JSON.stringify(part.toolCall.input)}`);
  const { approvalId } = part;
  messages.push({
    role: "tool",
    content: [{ type: "tool-approval-response", approvalId, approved: true }],
  });
}

console.log((await agent.generate({ messages })).text);
