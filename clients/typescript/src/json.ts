// JSON in which no integer loses a digit, and no value is dropped in silence.

import { randomUUID } from "node:crypto";

/** A JSON value. An integer that a `number` cannot hold safely is a `bigint`. */
export type Value = null | boolean | number | bigint | string | Value[] | { [key: string]: Value };

/** A value has no JSON form. The text quotes no value, so the code may read it. */
export class NotJson extends TypeError {}

const MAY_HOLD_LONG_INTEGER = /[:,[\s]-?\d{16}/;
const QUOTE_OR_LONG_INTEGER = /"|(?<![\d.eE+-])-?\d{16,}(?![\d.eE])/g;
// Far past the runner's own limit, and well within the stack.
const MAX_DEPTH = 500;

/** Reads a JSON object or array. */
export function parse(text: string): unknown {
  if (!MAY_HOLD_LONG_INTEGER.test(text)) return JSON.parse(text);
  // Node 20 does not show a reviver a number's digits, so they pass through the parser as a
  // string, behind a mark that the code cannot guess.
  const mark = randomUUID();
  const finder = new RegExp(QUOTE_OR_LONG_INTEGER);
  let marked = "";
  let copied = 0;
  for (let found; (found = finder.exec(text));) {
    if (found[0] === '"') {
      finder.lastIndex = endOfString(text, finder.lastIndex);
    } else if (!Number.isSafeInteger(Number(found[0]))) {
      marked += `${text.slice(copied, found.index)}"${mark}${found[0]}"`;
      copied = finder.lastIndex;
    }
  }
  if (!marked) return JSON.parse(text);
  return JSON.parse(marked + text.slice(copied), (_, value: unknown) =>
    typeof value === "string" && value.startsWith(mark) ? BigInt(value.slice(mark.length)) : value,
  );
}

/** The index after the quote that ends the string whose content begins at `start`. */
function endOfString(text: string, start: number): number {
  for (let quote = text.indexOf('"', start); quote >= 0; quote = text.indexOf('"', quote + 1)) {
    let backslashes = 0;
    while (text[quote - backslashes - 1] === "\\") backslashes++;
    if (backslashes % 2 === 0) return quote + 1;
  }
  return text.length;
}

/** Writes a value. Bytes become base64 only if allowed, as the code would else get a `str`. */
export function stringify(value: unknown, allowBytes = false): string {
  return isPlain(value, 0) ? JSON.stringify(value ?? null) : write(value, allowBytes, 0);
}

/** A limit, for the runner to judge. NaN would be written as `null`, which means no limit. */
export function limit(value: number | undefined): number | string | undefined {
  return Number.isNaN(value) ? "NaN" : value;
}

export function base64(bytes: Uint8Array): string {
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength).toString("base64");
}

/** Whether `JSON.stringify`, which is several times faster than `write`, gives the same text. */
function isPlain(value: unknown, depth: number): boolean {
  switch (typeof value) {
    case "string":
    case "boolean":
    case "undefined":
      return true;
    case "number":
      return Math.abs(value) <= Number.MAX_SAFE_INTEGER && !Object.is(value, -0);
    case "object":
      if (value === null) return true;
      if (depth > MAX_DEPTH) return false;
      if (Array.isArray(value)) return value.every((item) => isPlain(item, depth + 1));
      if (Object.getPrototypeOf(value) !== Object.prototype) return false;
      for (const key in value) {
        if (!isPlain(value[key as keyof object], depth + 1)) return false;
      }
      return true;
    default:
      return false;
  }
}

function write(value: unknown, allowBytes: boolean, depth: number): string {
  if (value === null || value === undefined) return "null";
  if (typeof value === "string" || typeof value === "boolean") return JSON.stringify(value);
  if (typeof value === "bigint") return value.toString();
  if (typeof value === "number") return writeNumber(value);
  if (typeof value !== "object") throw new NotJson(`it holds a ${typeof value}`);
  if (depth > MAX_DEPTH) throw new NotJson("it holds itself, or is nested too deeply");
  const inner = (item: unknown) => write(item, allowBytes, depth + 1);
  if (value instanceof Uint8Array) {
    if (!allowBytes) throw new NotJson("it holds bytes where no schema says so");
    return `"${base64(value)}"`;
  }
  if ("toJSON" in value && typeof value.toJSON === "function") {
    return inner((value.toJSON as () => unknown)());
  }
  if (Array.isArray(value) || value instanceof Set || isTypedArray(value)) {
    return `[${Array.from<unknown>(value).map(inner).join()}]`;
  }
  const members = entriesOf(value).filter(([, item]) => item !== undefined);
  return `{${members.map(([key, item]) => `${JSON.stringify(key)}:${inner(item)}`).join()}}`;
}

function writeNumber(value: number): string {
  if (Number.isNaN(value)) return "null";
  if (!Number.isFinite(value)) return `"${value}"`;
  if (Object.is(value, -0)) return "-0.0";
  // Without an exponent, Python would read a large float as an integer of another value.
  return Math.abs(value) > Number.MAX_SAFE_INTEGER ? value.toExponential() : String(value);
}

function isTypedArray(value: object): value is ArrayLike<unknown> {
  return ArrayBuffer.isView(value) && "length" in value;
}

function entriesOf(value: object): [string, unknown][] {
  if (value instanceof Map) {
    const byText = new Map<string, unknown>();
    for (const [key, item] of value as Map<unknown, unknown>) {
      if (typeof key !== "string" && typeof key !== "number" && typeof key !== "bigint") {
        throw new NotJson("it holds a key that is not a string or a number");
      }
      byText.set(String(key), item);
    }
    if (byText.size < value.size) throw new NotJson("it holds two keys that are the same as text");
    return [...byText];
  }
  // A promise, an error and the like keep their content where JSON would not see it.
  const kind = Object.prototype.toString.call(value).slice("[object ".length, -1);
  if (kind !== "Object") throw new NotJson(`it holds a value of type ${kind}`);
  return Object.entries(value);
}
