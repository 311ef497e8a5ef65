// Runs the cases that every client shares. tests/protocol/README.md describes them.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { CodewardError, tool, ToolError } from "codeward";
import type { Approval, ApprovalRequest, Call, Mount, Outcome, Runner } from "codeward";
import type { RunOptions, Session, Tool } from "codeward";
import { z } from "zod";
import { parse } from "#internal/json.js";
import { BINARY, family, folder, gate, parents, ROOT, start, WITHIN_A_MINUTE } from "./support.js";

interface Step {
  do: string;
  expect: Record<string, unknown>;
  code?: string;
  query?: string;
  tools?: string[];
  copies?: number;
  approve?: boolean | "throw" | Approval;
  stream?: boolean;
  cancelled?: boolean;
  files?: { path: string; data?: string; host?: string }[];
  mounts?: Mount[];
  paused?: string;
  answers?: Approval[];
  snapshot?: string;
  restore?: boolean;
}

interface Case {
  name: string;
  steps: Step[];
  config?: string;
  binary?: string;
}

const HERE = join(ROOT, "tests/protocol");
const camel = (key: string) =>
  key.replace(/(?<=[a-z])_([a-z])/g, (_, c: string) => c.toUpperCase());

function match(expected: unknown, actual: unknown, where: string): void {
  if (Array.isArray(expected)) {
    assert.ok(Array.isArray(actual), where);
    assert.equal(actual.length, expected.length, where);
    expected.forEach((item, index) => match(item, actual[index], `${where}[${index}]`));
  } else if (typeof expected === "object" && expected !== null) {
    assert.ok(actual !== undefined && actual !== null, where);
    const members = new Map(typeof actual === "object" ? Object.entries(actual) : []);
    for (const [key, value] of Object.entries(expected) as [string, string][]) {
      if (key === "$has") assert.ok((actual as string).includes(value), actual as string);
      else if (key === "$lacks") assert.ok(!(actual as string).includes(value), where);
      else if (key === "$over") assert.ok((actual as number) > Number(value), where);
      else match(value, members.get(key) ?? members.get(camel(key)), `${where}.${key}`);
    }
  } else {
    const plain = actual instanceof Uint8Array ? Buffer.from(actual).toString("base64") : actual;
    assert.equal(plain ?? null, expected, where);
  }
}

/** The tools of one step. */
function toolsOf(called: string[], cancel: () => void, kill: () => void): Map<string, Tool> {
  const met = gate();
  const withdrawn = gate();
  const hang = ({ signal }: Call) => once(signal, "abort").then(withdrawn.open);
  const tools = new Map<string, Tool>();
  function define<Shape extends z.ZodRawShape>(
    name: string,
    shape: Shape,
    act: (args: z.output<z.ZodObject<Shape>>, call: Call) => unknown,
    outputSchema?: z.ZodType,
  ) {
    const execute = (args: z.output<z.ZodObject<Shape>>, call: Call) => {
      called.push(name);
      if (called.filter((each) => each === "meet" || each === "hang").length === 2) met.open();
      return act(args, call);
    };
    const requiresApproval = name === "pay";
    tools.set(
      name,
      tool({ inputSchema: z.object(shape), outputSchema, requiresApproval, execute }),
    );
  }
  const bytes = z.instanceof(Uint8Array);
  const hourLater = ({ moment }: { moment: Date }) => new Date(moment.getTime() + 3_600_000);
  define("echo", { value: z.unknown() }, ({ value }) => value);
  define("add", { a: z.int(), b: z.int() }, ({ a, b }) => a + b);
  define("reverse", { data: bytes }, ({ data }) => data.toReversed(), bytes);
  define("later", { moment: z.date() }, hourLater, z.date());
  define("pay", { amount: z.int() }, ({ amount }) => amount);
  define("refuse", { text: z.string() }, ({ text }) => Promise.reject(new ToolError(text)));
  define("crash", { text: z.string() }, ({ text }) => Promise.reject(new Error(text)));
  define("unsendable", {}, () => {
    const cycle: unknown[] = [];
    cycle.push(cycle);
    return cycle;
  });
  define("meet", {}, () => met.opened);
  define("hang", {}, (_, call) => hang(call));
  define("stopped", {}, () => withdrawn.opened);
  define("cancel", {}, (_, call) => (cancel(), hang(call)));
  define("kill", {}, (_, call) => (kill(), hang(call)));
  return tools;
}

/** Takes the steps of one case. */
class Driver {
  #session!: Session;
  #paused: Outcome | undefined;
  #snapshot = "";

  constructor(
    public runner: Runner,
    readonly startOwn: () => Promise<Runner>,
  ) {}

  /** The step's reply, and what its tools and callbacks saw. */
  async take(step: Step): Promise<object> {
    const { do: act, expect, code, query, paused, answers, restore, ...options } = step;
    const { tools = [], copies = 0, approve, stream, cancelled, files, mounts, ...rest } = options;
    const called: string[] = [];
    const asked: ApprovalRequest[] = [];
    const streamed = { stdout: "", stderr: "" };
    const controller = new AbortController();
    if (cancelled) controller.abort();
    const kill = () => process.kill(this.runner.pid ?? assert.fail(), "SIGKILL");
    const all = toolsOf(called, () => controller.abort(), kill);
    const named = (name: string, as = name) => [as, all.get(name) ?? assert.fail(name)] as const;

    const given: RunOptions = Object.fromEntries(
      Object.entries(rest).map(([key, value]) => [camel(key), value]),
    );
    const copied = Array.from({ length: copies }, (_, index) => named("echo", `echo_${index}`));
    const listed = [...tools.map((name) => named(name)), ...copied];
    if (listed.length > 0) given.tools = Object.fromEntries(listed);
    if (["run", "call", "resume"].includes(act)) given.signal = controller.signal;
    if (stream) given.onOutput = (name, text) => (streamed[name] += text);
    if (approve !== undefined) {
      given.approve = (request) => {
        asked.push(request);
        if (approve === "throw") throw new Error("nobody is there");
        return approve;
      };
    }
    if (mounts) given.mounts = mounts.map((mount) => ({ ...mount, host: join(HERE, mount.host) }));
    for (const { path, data = "", host } of files ?? []) {
      const file = host ? { host: join(HERE, host) } : Buffer.from(data, "base64");
      given.files = { ...given.files, [path]: file };
    }
    try {
      return { ...(await this.#act(step, given)), called, asked, streamed };
    } catch (error) {
      if (!(error instanceof CodewardError && "raised" in expect)) throw error;
      return { raised: error.name, message: error.message, called, asked, streamed };
    }
  }

  #notingPause(outcome: Outcome): Outcome {
    if (outcome.paused) this.#paused = outcome;
    return outcome;
  }

  async #act(step: Step, options: RunOptions): Promise<object | undefined> {
    const { runner } = this;
    const { code = "", query = "", answers = [] } = step;
    switch (step.do) {
      case "start":
        return (this.runner = await this.startOwn());
      case "run":
        return this.#notingPause(await runner.run(code, options));
      case "check":
        return runner.check(code, options);
      case "describe":
        return runner.describe(options);
      case "find_tools":
        return { text: await runner.findTools(query, options) };
      case "open": {
        const restoring = step.restore && { snapshot: this.#snapshot };
        return (this.#session = await runner.session({ ...options, ...restoring }));
      }
      case "call":
        return this.#notingPause(await this.#session.run(code, options));
      case "end":
        return this.#session.close();
      case "save": {
        const saved = await this.#session.save();
        this.#snapshot = saved.snapshot;
        return saved;
      }
      case "delete":
        return { deleted: await runner.deleteSnapshot(this.#snapshot) };
      case "resume": {
        const { paused = "", pending = [] } = this.#paused ?? {};
        const listed = answers.map((answer, at) => ({ id: pending[at]?.id ?? "", ...answer }));
        return this.#notingPause(await runner.resume(step.paused ?? paused, listed, options));
      }
      case "close": {
        const before = family(runner.pid);
        await runner.close();
        const alive = parents();
        return { before: before.length, after: before.filter((pid) => alive.has(pid)).length };
      }
      default:
        assert.fail(`no such step: ${step.do}`);
    }
  }
}

const shared = await start();
after(() => shared.close());

for (const file of readdirSync(join(HERE, "cases"))) {
  const cases = parse(readFileSync(join(HERE, "cases", file), "utf8")) as Case[];
  for (const { name, steps, config = "", binary = BINARY } of cases) {
    test(`${file}: ${name}`, WITHIN_A_MINUTE, async (t) => {
      const path = join(await folder(t), "codeward.toml");
      writeFileSync(path, config);
      const driver = new Driver(shared, () => start({ config: path, binary }, t));
      for (const [index, step] of steps.entries()) {
        match(step.expect, await driver.take(step), `step ${index + 1}`);
      }
    });
  }
}
