// What the client adds to a run: the same requests through it and as raw lines, in turns, to the
// same binary.
//
//   CODEWARD_BIN=../../target/release/codeward npm run benchmark -- [RUNS]

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { cpus } from "node:os";
import { setTimeout } from "node:timers/promises";
import { Runner, tool, type RunOptions } from "codeward";
import { z } from "zod";

const RUNS = Number(process.argv[2] ?? 2000);
const WARM_UP = 300;
const CALLS = 100;

/** The least that a program can do: it writes ready-made lines, and parses nothing. */
class RawLines {
  readonly #child = spawn(process.env.CODEWARD_BIN ?? "codeward", ["serve"], {
    env: { ...process.env, CODEWARD_LOG: "warn" },
    stdio: ["pipe", "pipe", "inherit"],
    // As the client does. The kernel shares out the cores by session.
    detached: true,
  });
  #onReply: (line: string) => void = () => undefined;

  constructor() {
    let text = "";
    this.#child.stdout.setEncoding("utf8").on("data", (chunk: string) => {
      text += chunk;
      if (!text.endsWith("\n")) return;
      const call = /"id":(\d+),"method":"tool.call"/.exec(text);
      if (call) this.#child.stdin.write(`{"jsonrpc":"2.0","id":${call[1] ?? ""},"result":42}\n`);
      else this.#onReply(text);
      text = "";
    });
  }

  send(line: string): Promise<string> {
    this.#child.stdin.write(line);
    return new Promise((resolve) => (this.#onReply = resolve));
  }

  async close(): Promise<void> {
    this.#child.stdin.end();
    await once(this.#child, "close");
  }
}

const inputSchema = z.object({ a: z.int(), b: z.int() });
const tools = { add: tool({ inputSchema, execute: ({ a, b }) => a + b }) };
const input_schema = { ...z.toJSONSchema(inputSchema), additionalProperties: false };
const declared = [{ name: "add", input_schema, checks_arguments: true }];
const CASES: [name: string, code: string, options: RunOptions][] = [
  ["a run", "6 * 7", {}],
  ["a run with a signal", "6 * 7", { signal: new AbortController().signal }],
  ["a run with one call", "await add(a=40, b=2)", { tools }],
  [`a run with ${CALLS} calls`, `[await add(a=40, b=2) for _ in range(${CALLS})][0]`, { tools }],
];

const median = (values: number[]) => values.toSorted((a, b) => a - b)[values.length >> 1] ?? NaN;
const rounded = (value: number) => Number(value.toFixed(3));

/** Milliseconds of each run. A busy machine disturbs this process's CPU time far less. */
class Times {
  readonly wall: number[] = [];
  readonly cpu: number[] = [];

  async add(run: () => Promise<boolean>): Promise<void> {
    // The runner forks its next worker meanwhile, as it would between a model's calls.
    await setTimeout(2);
    const used = process.cpuUsage();
    const start = performance.now();
    const isRight = await run();
    this.wall.push(performance.now() - start);
    const { user, system } = process.cpuUsage(used);
    this.cpu.push((user + system) / 1000);
    assert.ok(isRight, "a run did not give 42");
  }

  median(clock: "wall" | "cpu"): number {
    return median(this[clock].slice(WARM_UP));
  }
}

const lines = new RawLines();
await using runner = await Runner.start();
const rows: Record<string, object> = {};
for (const [name, code, options] of CASES) {
  const params = { code, tools: options.tools && declared };
  const line = `${JSON.stringify({ jsonrpc: "2.0", id: 1, method: "execute", params })}\n`;
  const [raw, client] = [new Times(), new Times()];
  for (let run = 0; run < WARM_UP + RUNS; run++) {
    await raw.add(async () => (await lines.send(line)).includes('"result":42'));
    await client.add(async () => (await runner.run(code, options)).result === 42);
  }
  rows[name] = {
    "raw lines": rounded(raw.median("wall")),
    client: rounded(client.median("wall")),
    ratio: rounded(client.median("wall") / raw.median("wall")),
    added: rounded(client.median("wall") - raw.median("wall")),
    "CPU added": rounded(client.median("cpu") - raw.median("cpu")),
  };
}
await lines.close();
console.log(`Milliseconds, medians of ${RUNS}; Node ${process.version}; ${cpus().length} cores`);
console.table(rows);
