// Installs the tarball in a new project, and uses it there with each version of the AI SDK.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { cp, mkdir, readdir, symlink, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { promisify } from "node:util";
import { BINARY, folder, ROOT } from "./support.js";

const PACKAGE = join(ROOT, "clients/typescript");
// Without this, Node would take an inner `node --test` for a part of this test run.
const { NODE_TEST_CONTEXT, ...inherited } = process.env;
const env = { ...inherited, CODEWARD_BIN: BINARY };

async function run(cwd: string, program: string, ...args: string[]): Promise<string> {
  try {
    return (await promisify(execFile)(program, args, { cwd, env })).stdout;
  } catch (error) {
    assert.fail(`${(error as Error).message}\n${(error as { stdout: string }).stdout}`);
  }
}

test("the tarball works in a new project", async (t) => {
  const top = await folder(t);
  // Packed from a copy, so that it is built afresh, and not under the feet of the other tests.
  const copy = join(top, "clients/typescript");
  const sources = [
    "package.json",
    "tsconfig.json",
    "src",
    "../../LICENSE-APACHE",
    "../../LICENSE-MIT",
  ];
  for (const name of sources) await cp(join(PACKAGE, name), join(copy, name), { recursive: true });
  await symlink(join(PACKAGE, "node_modules"), join(copy, "node_modules"));
  const tarball = (await run(copy, "npm", "pack", "--silent")).trim();

  for (const sdk of ["ai", "ai-6"]) {
    const project = join(top, sdk);
    const node = (...args: string[]) => run(project, process.execPath, ...args);
    await mkdir(project);
    await writeFile(join(project, "package.json"), '{"type": "module"}');
    await run(project, "npm", "install", "--offline", "--no-audit", join(copy, tarball));

    await t.test(`alone, before ${sdk} is there`, async () => {
      const least = `import { Runner } from "codeward";
        const r = await Runner.start(); console.log((await r.run("6 * 7")).result); await r.close();`;
      assert.equal(await node("--input-type=module", "--eval", least), "42\n");
    });

    for (const [name, source] of Object.entries({ ai: sdk, zod: "zod", "@types": "@types" })) {
      await symlink(join(PACKAGE, "node_modules", source), join(project, "node_modules", name));
    }

    await t.test(`the example compiles and runs with ${sdk}`, async () => {
      await cp(join(ROOT, "examples/typescript/agent.ts"), join(project, "agent.ts"));
      const options = "--strict --skipLibCheck --module nodenext --target es2022 --types node";
      await node(
        join(PACKAGE, "node_modules/typescript/bin/tsc"),
        ...options.split(" "),
        "agent.ts",
      );
      const printed = await node("agent.js");
      assert.match(
        printed,
        /^approving .*\nrefunded 12.50 on order 7\nrefunded 30.00 on order 9\n/,
      );
      assert.match(printed, /The code gave .*42\.5/);
    });

    if (sdk === "ai") continue;
    await t.test(`the tests of the AI SDK's tools pass with ${sdk}`, async () => {
      await cp(join(PACKAGE, "build/test"), join(project, "test"), { recursive: true });
      const files = (await readdir(join(project, "test"))).filter((f) => f.startsWith("ai-sdk"));
      const paths = files.map((file) => join("test", file));
      assert.match(await node("--test", "--test-reporter=tap", ...paths), /# pass [1-9]/);
    });
  }
});
