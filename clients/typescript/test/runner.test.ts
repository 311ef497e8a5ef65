import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { getEventListeners, once } from "node:events";
import { readdirSync } from "node:fs";
import { readdir, readFile, writeFile } from "node:fs/promises";
import { join, relative } from "node:path";
import { after, test, type TestContext } from "node:test";
import { setImmediate } from "node:timers/promises";
import { promisify } from "node:util";
import { InvalidRequest, RunnerDied, StartError, tool, UnknownSession } from "codeward";
import type { RunOptions } from "codeward";
import { BINARY, family, folder, gate, parents, start, WITHIN_A_MINUTE } from "./support.js";

const runner = await start();
after(() => runner.close());

const failure = (kind: new () => Error, text: RegExp) => (error: unknown) =>
  error instanceof kind && text.test(error.message);

function setVariable(t: TestContext, name: string, value: string): void {
  const before = process.env;
  process.env = { ...before, [name]: value };
  t.after(() => (process.env = before));
}

/** A program that stands in for the runner. */
async function impostor(t: TestContext, source: string): Promise<string> {
  const path = join(await folder(t), "impostor.cjs");
  await writeFile(path, `#!${process.execPath}\n${source}`, { mode: 0o755 });
  return path;
}

test("a configuration given as an object reaches the runner, and no file is left", async (t) => {
  const [data, temporary] = [await folder(t), await folder(t)];
  await writeFile(join(data, "a.txt"), "mounted");
  setVariable(t, "TMPDIR", temporary);
  const odd = 'a"\n\\\x7fé😀 = [x]';
  const config = {
    env: { set: { ODD: odd }, pass: undefined },
    mounts: [{ host: relative(".", data), path: "/input" }],
    policies: { environ: { mode: "off" } },
  };
  const own = await start({ config }, t);
  const outcome = await own.run("import os\n[os.environ['ODD'], open('../input/a.txt').read()]");
  assert.deepEqual(outcome.result, [odd, "mounted"]);
  assert.doesNotMatch((await readdir(temporary)).join(), /toml/);
});

test("a mistake in the options is named", async (t) => {
  const config = { limits: { timeoutSeconds: 1 } };
  await assert.rejects(start({ config }), failure(StartError, /<config>[^]*timeoutSeconds/));
  await assert.rejects(start({ config: "absent.toml" }), failure(StartError, /absent\.toml/));
  await assert.rejects(start({ binary: await folder(t) }), failure(StartError, /EACCES/));
  await assert.rejects(start({ binary: "" }), failure(StartError, /cannot be empty/));
  await assert.rejects(start({ limits: {} } as object), /no option "limits"; it has .*config/);
  await assert.rejects(runner.run("1", { timeout: 1 } as RunOptions), /no option "timeout"/);
  setVariable(t, "CODEWARD_CONFIG", "operator.toml");
  await assert.rejects(start({ config }), failure(StartError, /CODEWARD_CONFIG/));
});

test("a request that cannot be served leaves the runner as it was", WITHIN_A_MINUTE, async () => {
  const { pid } = runner;
  const refused: [unknown, object, RegExp][] = [
    [undefined, {}, /code/],
    [7, {}, /string/],
    ["'\ud800'", {}, /escape|surrogate/],
    ["#".repeat(27 << 20), {}, /long|large|bytes/],
    ["1", { inputs: { a: () => 1 } }, /inputs is not JSON: it holds a function/],
    ["1", { files: { "a.csv": "data/a.csv" } }, /"a.csv" must be a Uint8Array/],
    ["1", { files: new Map([["a", Buffer.from("a")]]) }, /files must be an object/],
    ["1", { mounts: [{ host: "", path: "/input" }] }, /host/],
    ["1", { timeoutSeconds: NaN }, /NaN/],
    ["1", { timeoutSeconds: -1 }, /timeout/],
  ];
  for (const [code, options, why] of refused) {
    await assert.rejects(runner.run(code as string, options), failure(InvalidRequest, why));
  }
  assert.deepEqual([(await runner.run("1")).result, runner.pid], [1, pid]);
});

test("files larger than a line go in, and can be saved", async (t) => {
  const [outputFolder, temporary] = [await folder(t), await folder(t)];
  setVariable(t, "TMPDIR", temporary);
  const files = { big: Buffer.alloc(30 << 20, 7), "a.txt": { text: "é" } };
  const code = "open('out', 'w').write(open('a.txt').read() + str(len(open('big', 'rb').read())))";
  const [saved] = (await runner.run(code, { files, outputFolder })).files;
  assert.equal(await readFile(saved?.host ?? "", "utf8"), `é${30 << 20}`);
  assert.deepEqual(await readdir(temporary), []);
});

test("a paused run still has its large files in a new runner", async (t) => {
  const config = { store: { url: `sqlite:${join(await folder(t), "state.db")}` } };
  const tools = { pay: tool({ requiresApproval: true, execute: () => 1 }) };
  const first = await start({ config, tools }, t);
  const files = { big: Buffer.alloc(30 << 20) };
  const asking = await first.run("len(open('big', 'rb').read())", { files, pause: true });
  await first.close();
  const answers = asking.pending.map(({ id }) => ({ id, approved: true }));
  const second = await start({ config, tools }, t);
  assert.equal((await second.resume(asking.paused ?? "", answers)).result, 30 << 20);
});

test("a question that needs a reviewer says so, and can only be refused", async (t) => {
  const store = { url: `sqlite:${join(await folder(t), "state.db")}` };
  const tools = { pay: tool({ requiresApproval: true, execute: () => 1 }) };
  const own = await start({ config: { store, needs_reviewer: true }, tools }, t);
  const { paused = "", pending } = await own.run("await pay()", { pause: true });
  assert.equal(pending[0]?.needsReviewer, true);
  const answer = (approved: boolean) =>
    own.resume(
      paused,
      pending.map(({ id }) => ({ id, approved })),
    );
  await assert.rejects(answer(true), failure(InvalidRequest, /reviewer/));
  assert.equal((await answer(false)).status, "not_approved");
});

test("output comes in order to a slow callback, before the outcome", async () => {
  let printed = "";
  let turns = 50;
  const onOutput = async (_: string, text: string) => {
    for (let left = turns--; left > 0; left--) await setImmediate();
    printed += text;
  };
  const code = "for n in range(20):\n    print(n)\n    await asyncio.sleep(0.001)";
  const { stdout } = await runner.run(code, { onOutput });
  assert.deepEqual([printed, printed.length], [stdout, 50]);
});

test("an output callback that throws ends the run", WITHIN_A_MINUTE, async () => {
  const withdrawn = gate();
  const waiting = gate();
  const wait = tool({
    execute: (_, { signal }) => (waiting.open(), once(signal, "abort").then(withdrawn.open)),
  });
  const onOutput = () => waiting.opened.then(() => Promise.reject(new Error("the screen is gone")));
  const own = await start({ config: { limits: { timeout_seconds: 600 } }, tools: { wait } });
  await assert.rejects(own.run("print(1)\nawait wait()", { onOutput }), /the screen is gone/);
  await Promise.all([withdrawn.opened, own.close()]);
});

test("one signal stops many runs, with one listener", WITHIN_A_MINUTE, async () => {
  const controller = new AbortController();
  const { signal } = controller;
  const finished = await runner.run("1", { signal });
  const onOutput = () => controller.abort();
  const runs = Array.from({ length: 12 }, () =>
    runner.run("print(1)\nawait asyncio.sleep(600)", { signal, onOutput }),
  );
  assert.equal(getEventListeners(signal, "abort").length, 1);
  const statuses = new Set((await Promise.all(runs)).map(({ status }) => status));
  assert.deepEqual([finished.status, ...statuses], ["ok", "cancelled"]);
});

test("a session has defaults, can be taken up, and closes with its block", async () => {
  let id;
  {
    const tools = { one: tool({ execute: () => 1 }) };
    await using session = await runner.session({ tools, inputs: { x: 1 } });
    ({ id } = session);
    await session.run("x += await one()", { tools: undefined });
    assert.equal((await session.run("x")).result, 2);
    assert.match((await session.describe()).description, /one\(/);
    assert.equal((await (await runner.session({ id })).run("x")).result, 2);
  }
  await assert.rejects((await runner.session({ id })).run("x"), UnknownSession);
});

test("closing cancels a run, even one whose tool never answers", WITHIN_A_MINUTE, async () => {
  const called = gate();
  const stuck = tool({ execute: () => new Promise(called.open) });
  const own = await start({ tools: { stuck } });
  const run = own.run("await stuck()");
  await called.opened;
  const members = family(own.pid);
  await Promise.all([own.close(), own.close()]);
  assert.equal((await run).status, "cancelled");
  const alive = parents();
  assert.deepEqual([members.length > 2, members.filter((pid) => alive.has(pid))], [true, []]);
  await assert.rejects(own.run("1"), /the runner is closed/);
});

test("a runner that died unnoticed is started again, once", WITHIN_A_MINUTE, async (t) => {
  const own = await start({}, t);
  const pid = own.pid ?? assert.fail();
  process.kill(pid, "SIGKILL");
  // Without a turn of the event loop, the client cannot hear of it. The last thread closes the pipe.
  while (parents().has(pid) || readdirSync(`/proc/${pid}/task`).length > 1);
  const outcomes = await Promise.all([own.run("1"), own.run("2")]);
  assert.deepEqual(
    outcomes.map(({ result }) => result),
    [1, 2],
  );
  const children = [...parents()].filter(([, parent]) => parent === process.pid);
  assert.deepEqual(new Set(children.map(([child]) => child)), new Set([runner.pid, own.pid]));
});

test("a program that is no runner is stopped", WITHIN_A_MINUTE, async (t) => {
  const babbles = await impostor(t, "console.log('hello'); setInterval(() => {}, 1000)");
  await assert.rejects(start({ binary: babbles }), failure(StartError, /no message/));
  const quits = await impostor(t, "process.exit(3)");
  await assert.rejects(start({ binary: quits }), failure(StartError, /status 3/));
  const binary = await impostor(t, "setInterval(() => {}, 1000)");
  t.mock.timers.enable({ apis: ["setTimeout"] });
  const starting = start({ binary });
  t.mock.timers.tick(300_000);
  await assert.rejects(starting, failure(StartError, /did not answer/));
});

test("closing kills a runner that has stopped", WITHIN_A_MINUTE, async (t) => {
  const own = await start({}, t);
  process.kill(own.pid ?? assert.fail(), "SIGSTOP");
  const run = own.run("1");
  t.mock.timers.enable({ apis: ["setTimeout"] });
  const closing = own.close();
  t.mock.timers.tick(5000);
  await Promise.all([closing, assert.rejects(run, failure(RunnerDied, /did not end when asked/))]);
});

test("a death names the runner's last words", WITHIN_A_MINUTE, async (t) => {
  const source = `let lines = 0;
    process.stdin.on("data", () => {
      if (!lines++) return console.log('{"id":1,"result":{}}');
      console.error("out of disk");
      process.exit(101);
    });`;
  const own = await start({ binary: await impostor(t, source) }, t);
  await assert.rejects(own.run("1"), failure(RunnerDied, /status 101\nout of disk/));
});

test(
  "a program that forgets its runner ends, and so does the runner",
  WITHIN_A_MINUTE,
  async () => {
    const program = `import { Runner } from "codeward";
    const runner = await Runner.start();
    console.log(runner.pid, (await runner.run("import time\\ntime.sleep(0.1)\\n42")).result);`;
    const { stdout } = await promisify(execFile)(
      process.execPath,
      ["--input-type=module", "--eval", program],
      { env: { ...process.env, CODEWARD_BIN: BINARY } },
    );
    const [pid = 0, result] = stdout.split(" ").map(Number);
    assert.equal(result, 42);
    while (parents().has(pid)) await setImmediate();
  },
);
