// How the runner is found, configured and started.

import { spawn, type ChildProcessWithoutNullStreams } from "node:child_process";
import { randomUUID } from "node:crypto";
import { closeSync, openSync, rmSync, writeSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { StartError } from "./errors.js";

export interface LaunchOptions {
  /** The `codeward` program. By default `$CODEWARD_BIN`, or else the one on `PATH`. */
  binary?: string | undefined;
  /** The path of a configuration file, or the keys of one, which the runner validates. */
  config?: string | Readonly<Record<string, unknown>> | undefined;
  /** The interpreter, in place of the configuration's. */
  python?: string | undefined;
}

/** Fixed once, so that a restart gives the same runner. */
export interface Launch {
  readonly binary: string;
  readonly args: readonly string[];
  readonly cwd: string;
  readonly env: NodeJS.ProcessEnv;
  readonly toml: string;
}

const IS_WINDOWS = process.platform === "win32";
/** The name under which the runner reads a configuration that was given as an object. */
export const INHERITED_CONFIG = "/dev/fd/3";

export function launchOf({ binary, config, python }: LaunchOptions): Launch {
  const { env } = process;
  const args = ["serve"];
  if (python !== undefined) args.push(`--python=${python}`);
  if (typeof config === "string") args.push(`--config=${config}`);
  const toml = typeof config === "object" ? tomlPairs(config).join("\n") : "";
  if (toml && env.CODEWARD_CONFIG) {
    // Options never silently displace the file that an operator named.
    throw new StartError("$CODEWARD_CONFIG names a configuration file: put the keys there");
  }
  return {
    binary: binary ?? (env.CODEWARD_BIN || "codeward"),
    args,
    cwd: process.cwd(),
    env: { CODEWARD_LOG: "warn", ...env },
    toml,
  };
}

export function spawnRunner(launch: Launch): ChildProcessWithoutNullStreams {
  const start = (args: string[], ...inherited: number[]) =>
    spawn(launch.binary, [...launch.args, ...args], {
      cwd: launch.cwd,
      env: launch.env,
      stdio: ["pipe", "pipe", "pipe", ...inherited],
      // Ctrl-C is for the host, which may then cancel its runs.
      detached: !IS_WINDOWS,
      windowsHide: true,
    }) as ChildProcessWithoutNullStreams;
  if (!launch.toml) return start([]);
  // Node's pipes are sockets, which the runner cannot open by name. So the keys, which may hold
  // secrets, go in a file that has lost its name before they are written.
  const path = join(tmpdir(), `codeward-${randomUUID()}.toml`);
  const remove = () => rmSync(path, { force: true });
  const file = openSync(path, "wx+", 0o600);
  try {
    if (!IS_WINDOWS) remove();
    const bytes = Buffer.from(launch.toml);
    for (let done = 0; done < bytes.length;) {
      done += writeSync(file, bytes, done, bytes.length - done, done);
    }
    if (IS_WINDOWS) return start([`--config=${path}`]).once("close", remove);
    return start([`--config=${INHERITED_CONFIG}`], file);
  } finally {
    closeSync(file);
  }
}

function tomlPairs(table: object): string[] {
  return Object.entries(table)
    .filter(([, value]) => value !== undefined && value !== null)
    .map(([key, value]) => `${tomlValue(key)} = ${tomlValue(value)}`);
}

function tomlValue(value: unknown): string {
  // TOML's escapes are JSON's, except that it forbids a raw DEL.
  if (typeof value === "string") return JSON.stringify(value).replaceAll("\x7f", "\\u007f");
  if (["number", "bigint", "boolean"].includes(typeof value)) return String(value);
  if (Array.isArray(value)) return `[${value.map(tomlValue).join(", ")}]`;
  const kind = Object.prototype.toString.call(value).slice("[object ".length, -1);
  if (kind !== "Object") throw new TypeError(`a configuration cannot hold a value of type ${kind}`);
  return `{${tomlPairs(value as object).join(", ")}}`;
}
