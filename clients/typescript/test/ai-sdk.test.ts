import assert from "node:assert/strict";
import { once } from "node:events";
import { after, test } from "node:test";
import { jsonSchema, tool } from "ai";
import { tool as ownTool, type ApprovalRequest } from "codeward";
import { codeTools } from "codeward/ai-sdk";
import { z } from "zod";
import { z as z3 } from "zod/v3";
import { Chat, IS_VERSION_7 } from "./agent.js";
import { caught, gate, start, WITHIN_A_MINUTE } from "./support.js";

const rule = { id: "big", on: "run", when: '"audit" in labels', then: "ask", message: "audited" };
const runner = await start({
  config: {
    policies: { rules: { settings: { rule: [rule] } } },
    profiles: { each: { policies: { approval: { settings: { ask: "per-call" } } } } },
  },
});
after(() => runner.close());

const price = tool({
  description: "The price of an item.",
  inputSchema: z.object({ item: z.string() }),
  outputSchema: z.number(),
  execute: ({ item }) => item.length,
});

function bank(needsApproval: boolean | (() => boolean) = true) {
  const paid: number[] = [];
  const inputSchema = z.object({ amount: z.int() });
  const pay = tool({ inputSchema, needsApproval, execute: ({ amount }) => paid.push(amount) });
  return { paid, tools: { pay } };
}

function textOf(chat: Chat): string {
  return String(chat.results.at(-1)?.value);
}

for (const streams of [false, true]) {
  test(`the model's code calls the SDK's tools (streams: ${String(streams)})`, async () => {
    const tools = await codeTools(runner, { tools: { price } });
    const chat = new Chat(tools, ["await price(item='tea') * 14", "1 / 0"], { streams });
    await chat.go();
    const [offered, ...others] = chat.model.doGenerateCalls[0]?.tools ?? [];
    assert.deepEqual([offered?.name, others], ["execute_code", []]);
    assert.match(JSON.stringify(offered), /price\(\*, item: str\) -> float.*The price of an item/);
    assert.deepEqual(
      chat.results.map(({ type }) => type),
      ["text", "error-text"],
    );
    assert.match(String(chat.results[0]?.value), /result: 42/);
    assert.match(textOf(chat), /ZeroDivisionError/);
  });

  test(`a run waits for the SDK's approval (streams: ${String(streams)})`, async () => {
    const { paid, tools } = bank();
    const script = ["await pay(amount=1)", "await pay(amount=2)"];
    const chat = new Chat(await codeTools(runner, { tools }), script, { streams });
    await chat.go();
    assert.deepEqual([chat.requests[0]?.input, paid], [{ code: script[0] }, []]);
    await chat.answer(true);
    assert.deepEqual([chat.requests[0]?.input, paid], [{ code: script[1] }, [1]]);
    await chat.answer(false);
    assert.deepEqual([chat.results.at(-1)?.type, paid], ["execution-denied", [1]]);
  });
}

test("every kind of schema and of tool that the SDK takes", async () => {
  const validate = (value: unknown) =>
    (value as { n: number }).n > 0
      ? { success: true as const, value: { n: "valid" } }
      : { success: false as const, error: new Error("n must be positive") };
  const numbered = { type: "object", properties: { n: { type: "integer" } } } as const;
  const tools = {
    old: tool({ inputSchema: z3.object({ n: z3.number().default(3) }), execute: ({ n }) => n }),
    plain: tool({ inputSchema: jsonSchema(numbered), execute: (input) => input }),
    checked: tool({ inputSchema: jsonSchema(numbered, { validate }), execute: ({ n }) => n }),
    progress: tool({
      inputSchema: z.object({}),
      async *execute() {
        yield "working";
        yield await Promise.resolve("done");
      },
    }),
    own: ownTool({ execute: () => 2n ** 64n }),
  };
  const all = "print([await old(), await plain(n=1), await checked(1), await progress()])";
  const script = [`${all}\nawait own()`, caught("await checked(0)")];
  const chat = new Chat(await codeTools(runner, { tools }), script);
  await chat.go();
  const first = String(chat.results[0]?.value);
  assert.match(first, /\[3, \{'n': 1\}, 'valid', 'done'\][^]*18446744073709551616/);
  assert.match(textOf(chat), /n must be positive/);
  const inBrowser = tool({ inputSchema: z.object({}), outputSchema: z.string() });
  await assert.rejects(codeTools(runner, { tools: { inBrowser } }), /"inBrowser".*no execute/);
});

test("a tool gets the SDK's options and its context, and the model does not", async () => {
  const seen: { toolCallId: string; messages: unknown[]; [key: string]: unknown }[] = [];
  const look = {
    ...tool({ inputSchema: z.object({}), execute: (_, options) => seen.push({ ...options }) }),
    contextSchema: z.object({ key: z.string().trim() }),
  };
  const tools = await codeTools(runner, {
    tools: { look },
    toolsContext: { look: { key: " hunter2 " } },
  });
  const settings = { experimental_context: "hunter3" };
  const chat = new Chat(tools, ["await look(), await look()"], { settings });
  await chat.go();
  assert.deepEqual(
    seen.map(({ toolCallId, messages, context }) => [toolCallId, messages.length, context]),
    ["call-0-1", "call-0-2"].map((id) => [id, 1, { key: "hunter2" }]),
  );
  assert.equal(seen[0]?.experimental_context, IS_VERSION_7 ? undefined : "hunter3");
  assert.doesNotMatch(JSON.stringify(chat.model.doGenerateCalls), /hunter/);
  await assert.rejects(codeTools(runner, { tools: { look } }), /toolsContext does not fit "look"/);
});

test("the model sees images, and the application gets every file", async () => {
  const warnings: unknown[] = [];
  Object.assign(globalThis, { AI_SDK_LOG_WARNINGS: (each: unknown) => warnings.push(each) });
  const code = "open('a.png', 'wb').write(b'\\x89PNG')\nopen('b.csv', 'w').write('x')";
  const tools = await codeTools(runner);
  const outputs: unknown[] = [];
  const onStepFinish = (step: { toolResults: { output: { files: unknown } }[] }) =>
    outputs.push(...step.toolResults.map(({ output }) => output.files));
  const chat = new Chat(tools, [code], { settings: { onStepFinish } });
  await chat.go();
  assert.deepEqual(outputs, [
    [
      { path: "a.png", mediaType: "image/png", size: 4, data: "iVBORw==" },
      { path: "b.csv", mediaType: "text/csv", size: 1, data: "eA==" },
    ],
  ]);
  const [text, ...images] = chat.results[0]?.value as object[];
  assert.match(JSON.stringify(text), /b\.csv/);
  assert.equal(images.length, 1);
  assert.match(JSON.stringify(images), /^(?=.*"image\/png")(?=.*"iVBORw==")/);
  assert.doesNotMatch(JSON.stringify(warnings), /image/);
});

test("a session keeps a conversation's variables", async () => {
  await using session = await runner.session({ inputs: { x: 20 } });
  const chat = new Chat(await codeTools(session), ["x += 1", "x * 2"]);
  await chat.go();
  assert.match(textOf(chat), /42/);
});

test("with many tools, the model can search them", async () => {
  const many = Array.from({ length: 300 }, (_, n) => [`price_${n}`, price] as const);
  const tools = await codeTools(runner, { tools: Object.fromEntries(many) });
  const chat = new Chat(tools, [[["find_tools", { query: "price_123" }]]]);
  await chat.go();
  assert.match(textOf(chat), /price_123\(\*, item: str\)/);
});

test("aborting the agent stops the run and its tool", WITHIN_A_MINUTE, async () => {
  const controller = new AbortController();
  const stopped = gate();
  const wait = tool({
    inputSchema: z.object({}),
    execute: async (_, { abortSignal }) => {
      controller.abort();
      await once(abortSignal ?? assert.fail(), "abort").then(stopped.open);
    },
  });
  const chat = new Chat(await codeTools(runner, { tools: { wait } }), ["await wait()"]);
  await assert.rejects(chat.go(controller.signal), { name: "AbortError" });
  await stopped.opened;
});

test("a tool that decides by its arguments counts as needing approval", async () => {
  const { paid, tools } = bank(() => true);
  const chat = new Chat(await codeTools(runner, { tools }), ["await pay(amount=1)"]);
  await chat.go();
  assert.deepEqual([chat.requests.length, paid], [1, []]);
});

test("where the SDK did not ask, nothing is approved", async () => {
  const { paid, tools } = bank();
  const asking = await codeTools(runner, { tools });
  const chat = new Chat(asking, ["await pay(amount=1)", "await pay(amount=2)"]);
  await chat.go();
  // The SDK asks about the first call only. The second has the same id.
  const needsApproval = ({ code }: { code: string }) => code.includes("1");
  chat.tools = { execute_code: { ...asking.execute_code, needsApproval } };
  await chat.answer(true);
  assert.deepEqual(paid, [1]);
  assert.match(textOf(chat), /not approved/);
});

test("a yes to the code answers no other question", async () => {
  await using session = await runner.session();
  await session.run("hidden = 1");
  const others = [
    [runner, { labels: { audit: "yes" } }, (asked: string) => asked.includes("audited")],
    [runner, { profile: "each" }, (asked: string) => asked.includes('"tool":"pay"')],
    [session, {}, (asked: string) => asked.includes("hidden = 1")],
  ] as const;
  for (const [executor, options, isExpected] of others) {
    for (const isApproved of [false, true]) {
      const { paid, tools } = bank();
      const asked: ApprovalRequest[] = [];
      const approve = (request: ApprovalRequest) => (asked.push(request), isApproved);
      const made = await codeTools(executor, { tools, approve, ...options });
      const chat = new Chat(made, ["await pay(amount=1)"]);
      await chat.go();
      await chat.answer(true);
      assert.ok(isExpected(JSON.stringify(asked)), JSON.stringify(asked));
      assert.deepEqual(paid, isApproved ? [1] : []);
    }
  }
});

test("code in a Markdown fence is approved as it was shown", async () => {
  const { paid, tools } = bank();
  const code = "```python\r\n  %matplotlib inline\r\n  await pay(1)\r\n```";
  const chat = new Chat(await codeTools(runner, { tools }), [code]);
  await chat.go();
  await chat.answer(true);
  assert.deepEqual(paid, [1]);
});
