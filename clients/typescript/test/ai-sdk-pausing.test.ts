import assert from "node:assert/strict";
import { join } from "node:path";
import { test, type TestContext } from "node:test";
import { createAgentUIStream, isToolUIPart, readUIMessageStream, tool, type UIMessage } from "ai";
import { codeTools, type ApprovalInput } from "codeward/ai-sdk";
import { z } from "zod";
import { Chat } from "./agent.js";
import { caught, folder, PER_CALL, start } from "./support.js";

async function bank(t: TestContext, config: object = PER_CALL) {
  const store = { url: `sqlite:${join(await folder(t), "state.db")}` };
  const calls: (bigint | "balance")[] = [];
  const tools = {
    balance: tool({ inputSchema: z.object({}), execute: () => calls.push("balance") }),
    pay: tool({
      inputSchema: z.object({ amount: z.bigint() }),
      needsApproval: true,
      execute: ({ amount }) => calls.push(amount),
    }),
  };
  const open = async () => {
    const runner = await start({ config: { ...config, store } }, t);
    return { runner, tools: await codeTools(runner, { tools, pause: true }) };
  };
  return { calls, open, ...(await open()) };
}

function questionsOf(chat: Chat) {
  return chat.requests.map(({ input }) => (input as ApprovalInput).question);
}

function argumentsOf(chat: Chat) {
  return questionsOf(chat).map((question) => question.arguments);
}

for (const streams of [false, true]) {
  test(`each call is an approval request of the SDK (streams: ${String(streams)})`, async (t) => {
    const { calls, tools } = await bank(t);
    const code = `await balance()\nawait pay(2**64 + 1)\nprint('paid')\n${caught("await pay(7)")}`;
    const settings = { experimental_toolApprovalSecret: "a secret of the server" };
    const chat = new Chat(tools, [code], { pauses: true, streams, settings });
    await chat.go();
    assert.deepEqual(argumentsOf(chat), [{ amount: "18446744073709551617" }]);
    assert.deepEqual([questionsOf(chat)[0]?.tool, calls], ["pay", ["balance"]]);
    await chat.answer(true);
    assert.deepEqual(argumentsOf(chat), [{ amount: 7 }]);
    await chat.answer({ approved: false, reason: "once is enough" });
    assert.deepEqual([chat.requests, calls], [[], ["balance", 2n ** 64n + 1n]]);

    // The model was called twice, and saw one call with one result.
    const seen = chat.model.doGenerateCalls;
    assert.deepEqual(
      seen.map(({ prompt }) => prompt.map(({ role }) => role).join()),
      ["user", "user,assistant,tool"],
    );
    assert.doesNotMatch(JSON.stringify(seen), /approve_code/);
    assert.match(JSON.stringify(chat.results), /paid.*once is enough/);
  });
}

test("a question about the whole run shows its code", async (t) => {
  const { calls, tools } = await bank(t, {});
  const chat = new Chat(tools, ["await pay(1)\n'first'", "await pay(2)"], { pauses: true });
  await chat.go();
  assert.equal(questionsOf(chat)[0]?.code, "await pay(1)\n'first'");
  await chat.answer(true);
  await chat.answer(false);
  assert.deepEqual(calls, [1n]);
  assert.match(JSON.stringify(chat.results), /^[^}]*first[^]*not.approved/);
});

test("two runs may wait at once", async (t) => {
  const { calls, tools } = await bank(t);
  const turn = ["await pay(1)\nawait pay(3)\n'one'", caught("await pay(2)")].map(
    (code): [string, object] => ["execute_code", { code }],
  );
  const chat = new Chat(tools, [turn], { pauses: true });
  await chat.go();
  assert.deepEqual(argumentsOf(chat), [{ amount: 1 }, { amount: 2 }]);
  await chat.answer(true, false);
  assert.deepEqual(argumentsOf(chat), [{ amount: 3 }]);
  await chat.answer(true);
  assert.deepEqual(calls, [1n, 3n]);
  assert.match(JSON.stringify(chat.results), /^[^}]*one[^]*not approved/);
});

test("a new runner takes the answer, and the same answer again repeats nothing", async (t) => {
  const { calls, runner, tools, open } = await bank(t);
  const chat = new Chat(tools, ["await balance()\nawait pay(1)\n'finished'"], { pauses: true });
  await chat.go();
  await runner.close();
  chat.tools = (await open()).tools;
  const before = structuredClone({ messages: chat.messages, requests: chat.requests });
  await chat.answer(true);
  assert.match(JSON.stringify(chat.results), /finished/);
  await Object.assign(chat, before).answer(true);
  assert.deepEqual([chat.results[0]?.type, calls], ["error-text", ["balance", 1n]]);
});

test("without the middleware, a model cannot reword the question", async (t) => {
  const { calls, tools } = await bank(t);
  const script: ConstructorParameters<typeof Chat>[1] = ["await pay(1000)"];
  const first = new Chat(tools, script);
  await first.go();
  const { question } = first.results[0]?.value as ApprovalInput;
  for (const amount of [1, 1000]) {
    const input = { question: { ...question, arguments: { amount } } };
    const chat = new Chat(tools, [[["approve_code", input]]]);
    chat.messages = [...first.messages, { role: "user", content: "Go on." }];
    await chat.go();
    await chat.answer(true);
    assert.deepEqual(calls, amount === 1 ? [] : [1000n]);
    if (amount === 1) assert.match(JSON.stringify(chat.results.at(-1)), /exactly that question/);
  }
});

test("where the SDK did not ask, the answer is no", async (t) => {
  const { calls, tools } = await bank(t);
  const unasking = { ...tools, approve_code: { ...tools.approve_code, needsApproval: false } };
  const chat = new Chat(unasking, ["await pay(1)"], { pauses: true });
  await chat.go();
  assert.deepEqual(calls, []);
  assert.match(JSON.stringify(chat.results), /not approved/);
});

test("a chat interface can answer, by way of its own messages", async (t) => {
  const { calls, tools } = await bank(t);
  const code = `${caught("await pay(1)")}\nawait pay(2)\nresult`;
  const chat = new Chat(tools, [code], { pauses: true });
  const user = { id: "1", role: "user", parts: [{ type: "text", text: "Go." }] };
  let message: UIMessage | undefined;
  for (const approved of [false, true, undefined]) {
    const uiMessages = JSON.parse(JSON.stringify(message ? [user, message] : [user])) as unknown[];
    const stream = await createAgentUIStream({ agent: chat.agent, uiMessages });
    const reading = { stream, terminateOnError: true, ...(message && { message }) };
    for await (message of readUIMessageStream(reading));
    const asking = message?.parts
      .filter(isToolUIPart)
      .filter((part) => part.state === "approval-requested");
    assert.equal(asking?.length, approved === undefined ? 0 : 1);
    for (const part of asking) {
      const approval = { ...part.approval, approved, reason: "said in the chat" };
      Object.assign(part, { state: "approval-responded", approval });
    }
  }
  assert.deepEqual([calls, chat.model.doGenerateCalls.length], [[2n], 2]);
  assert.match(JSON.stringify(chat.results), /^[^}]*status: ok[^}]*said in the chat[^}]*\}\]$/);
});
