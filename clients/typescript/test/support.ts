import { readdirSync, readFileSync } from "node:fs";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { TestContext } from "node:test";
import { fileURLToPath } from "node:url";
import { Runner, type RunnerOptions } from "codeward";

/** The repository. The tests run from clients/typescript/build/test. */
export const ROOT = fileURLToPath(new URL("../../../../", import.meta.url));
export const BINARY = process.env.CODEWARD_BIN ?? join(ROOT, "target/debug/codeward");
export const PER_CALL = { policies: { approval: { settings: { ask: "per-call" } } } };
export const WITHIN_A_MINUTE = { timeout: 60_000 };

/** Starts a runner that logs nothing, and ends it with the test if one is given. */
export async function start(options: RunnerOptions = {}, test?: TestContext): Promise<Runner> {
  const python = process.env.CODEWARD_TEST_PYTHON;
  const logger = { warn: () => undefined };
  const runner = await Runner.start({ binary: BINARY, python, logger, ...options });
  test?.after(() => runner.close());
  return runner;
}

export async function folder(test: TestContext): Promise<string> {
  const path = await mkdtemp(join(tmpdir(), "codeward-test-"));
  test.after(() => rm(path, { recursive: true }));
  return path;
}

/** A promise, and the function that resolves it. */
export function gate(): { opened: Promise<true>; open: () => void } {
  let open!: () => void;
  const opened = new Promise<true>((resolve) => (open = () => resolve(true)));
  return { opened, open };
}

/** Code whose result is the message of the `ToolError` that a statement raises. */
export function caught(statement: string): string {
  return `try:\n    ${statement}\nexcept ToolError as error:\n    result = str(error)`;
}

/** The parent of each live process. */
export function parents(): Map<number, number> {
  const found = new Map<number, number>();
  for (const pid of readdirSync("/proc").map(Number).filter(Boolean)) {
    try {
      const stat = readFileSync(`/proc/${pid}/stat`, "utf8");
      const [state, parent] = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
      if (state !== "Z") found.set(pid, Number(parent));
    } catch {
      // It has ended since the listing.
    }
  }
  return found;
}

/** A process and its descendants. */
export function family(pid: number | undefined): number[] {
  const members = pid === undefined ? [] : [pid];
  const everyone = [...parents()];
  for (const member of members) {
    members.push(...everyone.filter(([, parent]) => parent === member).map(([child]) => child));
  }
  return members;
}
