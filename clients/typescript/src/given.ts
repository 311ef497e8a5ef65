// What a request brings beside its code: a profile, files, inputs and mounts.

import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { expectKeys, InvalidRequest } from "./errors.js";
import { base64, limit, NotJson, stringify } from "./json.js";

/** A host file or folder that code finds at `path`. */
export interface Mount {
  host: string;
  path: string;
  access?: "read-only" | "read-write" | "overlay" | undefined;
  writeLimitBytes?: number | undefined;
}

/** A file's bytes, its text, or the path of a file to copy. */
export type InputFile = Uint8Array | { text: string } | { host: string };

export interface Given {
  /** One of the configuration's profiles. */
  profile?: string | undefined;
  /** By their path in the working directory. */
  files?: Readonly<Record<string, InputFile>> | undefined;
  /** Variables that the code starts with. */
  inputs?: Readonly<Record<string, unknown>> | undefined;
  /** For this run or session alone, beside the configured ones. */
  mounts?: readonly Mount[] | undefined;
}

export const GIVEN_KEYS = ["profile", "files", "inputs", "mounts"];
const MOUNT_KEYS = ["host", "path", "access", "writeLimitBytes"];
// More content than this goes to the runner by way of temporary files.
const INLINE_BYTES = 1 << 20;

/** The parameter `key` after a comma, or nothing if it has no value. */
export function member(key: string, value: unknown): string {
  if (value === undefined) return "";
  try {
    return `,"${key}":${stringify(value)}`;
  } catch (error) {
    if (!(error instanceof NotJson)) throw error;
    throw new InvalidRequest(`${key} is not JSON: ${error.message}`);
  }
}

/** Calls `send` with the parameters for what is given. Temporary files last until it settles. */
export function withGiven<Result>(
  { profile, files, inputs, mounts }: Given,
  send: (members: string) => Promise<Result>,
): Promise<Result> {
  const members =
    member("profile", profile) + member("inputs", inputs) + member("mounts", mounts?.map(mountOf));
  return files ? withFiles(files, (listed) => send(members + listed)) : send(members);
}

function mountOf(mount: Mount): object {
  expectKeys(mount, MOUNT_KEYS, "a mount");
  const { host, path, access, writeLimitBytes } = mount;
  // An empty path is left for the runner to refuse: resolved, it would be the current folder.
  return { host: host && resolve(host), path, access, write_limit_bytes: limit(writeLimitBytes) };
}

async function withFiles<Result>(
  files: Readonly<Record<string, unknown>>,
  send: (members: string) => Promise<Result>,
): Promise<Result> {
  if (Symbol.iterator in files) throw new InvalidRequest("files must be an object, by path");
  const listed: object[] = [];
  let room = INLINE_BYTES;
  let folder: string | undefined;
  try {
    for (const [path, file] of Object.entries(files)) {
      const content = contentOf(path, file);
      if (typeof content === "string") {
        listed.push({ path, host: content });
      } else if (content.length <= room) {
        room -= content.length;
        listed.push({ path, data: base64(content) });
      } else {
        folder ??= await mkdtemp(join(tmpdir(), "codeward-"));
        const host = resolve(folder, String(listed.length));
        await writeFile(host, content);
        listed.push({ path, host });
      }
    }
    return await send(member("files", listed));
  } finally {
    if (folder) await rm(folder, { recursive: true, force: true });
  }
}

/** The file's bytes, or its path on the host. */
function contentOf(path: string, file: unknown): Uint8Array | string {
  if (file instanceof Uint8Array) return file;
  const { text, host } = (file ?? {}) as { text?: unknown; host?: unknown };
  if (typeof text === "string" && host === undefined) return Buffer.from(text);
  if (typeof host === "string" && text === undefined) return resolve(host);
  throw new InvalidRequest(`the file "${path}" must be a Uint8Array, { text } or { host }`);
}
