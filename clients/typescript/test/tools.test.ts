import assert from "node:assert/strict";
import { AsyncLocalStorage } from "node:async_hooks";
import { once } from "node:events";
import { after, test } from "node:test";
import { showQuestion, tool, ToolError, type Approve, type Tools } from "codeward";
import * as v from "valibot";
import { z } from "zod";
import { caught, gate, PER_CALL, start, WITHIN_A_MINUTE } from "./support.js";

const storage = new AsyncLocalStorage<string>();
const warnings: unknown[][] = [];
const logger = { warn: (...words: unknown[]) => warnings.push(words) };
const runner = await storage.run("starter", () => start({ config: PER_CALL, logger }));
after(() => runner.close());

async function resultOf(code: string, tools: Tools, approve?: Approve) {
  const outcome = await runner.run(code, { tools, approve });
  assert.equal(outcome.status, "ok", outcome.text);
  return outcome.result;
}

async function refusalOf(call: string, tools: Tools, approve?: Approve) {
  const message = await resultOf(caught(`await ${call}`), tools, approve);
  assert.ok(typeof message === "string", "the call was not refused");
  return message;
}

test("a zod schema types the stub, the arguments and the answer", async () => {
  const orders = tool({
    description: "The orders of one customer.",
    inputSchema: z.object({ email: z.email(), limit: z.int().default(2) }),
    outputSchema: z.array(z.object({ id: z.bigint(), placed: z.date() })),
    execute: ({ limit }) => [{ id: 2n ** 64n + BigInt(limit), placed: new Date(0), hash: "x" }],
  });
  const { description } = await runner.describe({ tools: { orders } });
  assert.match(description, /orders\(.*email: str, limit: int = 2\)/);
  assert.match(description, /placed: datetime/);
  assert.match(description, /The orders of one customer/);
  const code = "[row] = await orders(email='a@b.org')\n[list(row), row['id'], row['placed'].year]";
  assert.deepEqual(await resultOf(code, { orders }), [["id", "placed"], 2n ** 64n + 2n, 1970]);
  assert.match(await refusalOf("orders(**dict(email='a@b.org', limt=1))", { orders }), /limt/);

  // @ts-expect-error The answer must fit the output schema.
  tool({ outputSchema: z.string(), execute: () => 1 });
  // @ts-expect-error The arguments have the schema's type.
  tool({ inputSchema: z.object({ a: z.string() }), execute: ({ b }) => b as unknown });
});

test("dates, big integers and bytes arrive as such, wherever they stand", async () => {
  const tree = z.object({
    at: z.date().nullable(),
    get children() {
      return z.array(tree).optional();
    },
  });
  const item = z.union([z.object({ n: z.bigint(), b: z.instanceof(Buffer) }), z.int()]);
  const inputSchema = z.object({ tree, items: z.array(item), text: z.string().or(z.date()) });
  const got: unknown[] = [];
  const take = tool({ inputSchema, execute: (args) => got.push(args) });
  const code = `from datetime import datetime, timezone
at = datetime(2026, 1, 2, tzinfo=timezone.utc)
items = [{'n': 1, 'b': b'\\xff'}, 2, {'n': 2**64, 'b': b''}]
await take(tree={'at': None, 'children': [{'at': at}]}, items=items, text=at)`;
  await resultOf(code, { take });
  assert.deepEqual(got, [
    {
      tree: { at: null, children: [{ at: new Date("2026-01-02") }] },
      items: [{ n: 1n, b: Buffer.from([255]) }, 2, { n: 2n ** 64n, b: Buffer.alloc(0) }],
      text: "2026-01-02T00:00:00Z",
    },
  ]);
});

test("a value that would arrive as another is refused", async () => {
  const inputSchema = z.object({
    at: z.date(),
    n: z.number(),
    data: z.instanceof(Uint8Array).or(z.literal("none")),
  });
  const take = tool({ inputSchema: inputSchema.partial(), execute: () => assert.fail() });
  const refusals = {
    "at='2026-01-02T03:04:05'": /needs a time zone/,
    "at='2026-02-30T03:04:05Z'": /at: .*expected date/,
    "n=2**53 + 1": /n: .*received bigint/,
    "data='not base64!'": /data: Invalid input/,
  };
  for (const [given, why] of Object.entries(refusals)) {
    assert.match(await refusalOf(`take(**dict(${given}))`, { take }), why);
  }
});

test("any Standard Schema will do, and so will a JSON Schema", async () => {
  const inputSchema = v.object({ word: v.pipe(v.string(), v.trim(), v.minLength(2, "short")) });
  const inputJsonSchema = { type: "object", properties: { word: { type: "string" } } };
  assert.throws(() => tool({ inputSchema, execute: () => 1 }), /valibot.*inputJsonSchema/);
  const tools = {
    shout: tool({ inputSchema, inputJsonSchema, execute: ({ word }) => word.toUpperCase() }),
    plain: tool({ inputSchema: inputJsonSchema, execute: ({ word }) => word }),
    bare: tool({ execute: () => undefined }),
  };
  const code = "[await shout(' hi '), await plain(' hi '), await bare()]";
  assert.deepEqual(await resultOf(code, tools), ["HI", " hi ", null]);
  assert.match(await refusalOf("shout(' h ')", tools), /word: short/);
});

test("a mistake in a tool is named when it is made", async () => {
  const fromAnotherLibrary = { needsApproval: true, execute: () => 1 };
  assert.throws(() => tool(fromAnotherLibrary), /no option "needsApproval"/);
  const tools = { a: fromAnotherLibrary } as unknown as Tools;
  await assert.rejects(runner.run("1", { tools }), /"a" was not made by tool\(\)/);
  await assert.rejects(runner.run("1", { tools: new Map() as never }), /must be an object/);
  const withSet = z.object({ ids: z.set(z.int()) });
  assert.throws(() => tool({ inputSchema: withSet, execute: () => 1 }), /cannot pass a z\.set/);
  const unique = z.object({ ids: z.array(z.int()).transform((ids) => new Set(ids)) });
  const sets = { same: tool({ inputSchema: unique, outputSchema: withSet, execute: (it) => it }) };
  assert.deepEqual(await resultOf("await same([1, 1])", sets), { ids: [1] });
});

test("an answer that cannot cross says that the tool ran, and quotes nothing", async () => {
  const tools = {
    raw: tool({ execute: () => Buffer.from("secret") }),
    wrong: tool({
      outputSchema: v.object({ pin: v.number() }),
      outputJsonSchema: { type: "object" },
      execute: () => ({ pin: "secret" as unknown as number }),
    }),
  };
  assert.match(await refusalOf("raw()", tools), /raw ran, .*bytes where no schema says so/);
  const message = await refusalOf("wrong()", tools);
  assert.match(message, /wrong ran, .*does not fit its schema at pin/);
  assert.doesNotMatch(message, /secret/);
});

test("what the code does not learn of an error goes to the logger", async (t) => {
  const error = new RangeError("key=hunter2");
  const tools = { fail: tool({ execute: () => Promise.reject(error) }) };
  assert.match(await refusalOf("fail()", tools), /RangeError$/);
  assert.deepEqual(warnings.at(-1), ["the tool fail failed", error]);
  const detailed = await start({ tools, includeDetailedErrors: true, logger: undefined }, t);
  const warn = t.mock.method(console, "warn", () => undefined);
  error.stack = error.message += "\x1b[2J";
  assert.match((await detailed.run("await fail()")).text, /RangeError: key=hunter2/);
  assert.match(String(warn.mock.calls[0]?.arguments[0]), /the tool fail failed.*hunter2\\u\{1b\}/);
});

test("an error's text may hold a lone surrogate", async () => {
  const fail = tool({ execute: () => Promise.reject(new ToolError("a\ud800b")) });
  assert.match(await refusalOf("fail()", { fail }), /a\ufffdb/);
});

test("nobody is asked about arguments that the schema refuses", async () => {
  const inputSchema = z.object({ n: z.int().refine((n) => n % 2 === 0, "must be even") });
  const pay = tool({ inputSchema, requiresApproval: true, execute: ({ n }) => n });
  const asked: string[] = [];
  const approve: Approve = (request) => asked.push(showQuestion(request)) > 0;
  assert.match(await refusalOf("pay(n=1)", { pay }, approve), /n: must be even/);
  assert.equal(await resultOf("await pay(n=2)", { pay }, approve), 2);
  assert.equal(asked.length, 1);
  assert.match(asked.join(), /^pay\(\{"n":2\}\)\n/);
});

test("only true is a yes", async () => {
  const pay = tool({ requiresApproval: true, execute: () => 1 });
  assert.equal(await resultOf("await pay()", { pay }, () => ({ approved: true })), 1);
  for (const decision of ["no", 1, {}, { approved: "yes" }, null] as unknown[]) {
    assert.match(await refusalOf("pay()", { pay }, () => decision as boolean), /not approved/);
  }
});

test("a question shows what a terminal would hide", () => {
  const question = { code: "a\r\x1b[2K\u202e\n\té", reason: "why", rules: [] };
  assert.equal(showQuestion(question), "a\\u{d}\\u{1b}[2K\\u{202e}\n\té\nwhy");
});

test("a tool's time limit aborts its signal", WITHIN_A_MINUTE, async () => {
  const aborted = gate();
  const slow = tool({
    timeoutSeconds: 0.2,
    execute: (_, { signal }) => once(signal, "abort").then(aborted.open),
  });
  assert.match(await refusalOf("slow()", { slow }), /0\.2/);
  await aborted.opened;
});

test("callbacks see their own run's context and AsyncLocalStorage", async () => {
  const whose = tool({
    requiresApproval: true,
    execute: (_, { context }) => [storage.getStore(), context],
  });
  const runAs = async (name: string) => {
    const seen = new Set<unknown>();
    const see = () => Boolean(seen.add(storage.getStore()));
    const options = { tools: { whose }, context: name, approve: see, onOutput: see };
    const outcome = await storage.run(name, () => runner.run("print(1)\nawait whose()", options));
    assert.deepEqual([outcome.result, [...seen]], [[name, name], [name]]);
  };
  await Promise.all(["a", "b", "c"].map(runAs));
});

test("a change to the same object of tools is seen", async () => {
  const tools = { n: tool({ execute: () => 1 }) };
  assert.equal(await resultOf("await n()", tools), 1);
  tools.n = tool({ execute: () => 2 });
  assert.equal(await resultOf("await n()", tools), 2);
});

test("more sets of many tools than the runner keeps", async () => {
  const sets = Array.from({ length: 18 }, (_, n) => ({
    which: tool({ description: `${n}`.repeat(5000), execute: () => n }),
  }));
  for (const n of [...sets.keys(), 0, 17]) {
    assert.equal(await resultOf("await which()", sets[n] ?? {}), n);
  }
});
