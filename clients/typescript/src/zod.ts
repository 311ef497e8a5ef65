// Lets zod's dates, big integers and bytes, which JSON Schema cannot name, cross to the code.

import { ToolError } from "./errors.js";

interface Native {
  readonly jsonSchema: object;
  /** The value for its JSON form, or nothing if this is not that form. */
  read(json: unknown): unknown;
}

const BYTES = { type: "string", contentEncoding: "base64" };
const DATE_TIME = /^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(Z|[+-]\d\d:\d\d)?$/;

function readBytes(json: unknown): Buffer | undefined {
  if (typeof json !== "string") return undefined;
  const bytes = Buffer.from(json, "base64");
  // The decoder passes over whatever is not base64.
  return bytes.toString("base64") === json ? bytes : undefined;
}

function readDate(json: unknown): Date | undefined {
  const parts = typeof json === "string" && DATE_TIME.exec(json);
  if (!parts) return undefined;
  // `Date` would take the host's zone, which the code does not know.
  if (!parts[1]) throw new ToolError(`the time ${json} needs a time zone`);
  const date = new Date(json);
  // It would also read 30 February as a day in March.
  const day = json.slice(0, 10);
  return new Date(day).toJSON() === `${day}T00:00:00.000Z` ? date : undefined;
}

// By zod's name for each type.
const NATIVES = new Map<string | undefined, Native>([
  ["date", { jsonSchema: { type: "string", format: "date-time" }, read: readDate }],
  [
    "bigint",
    {
      jsonSchema: { type: "integer" },
      read: (json) => (Number.isSafeInteger(json) ? BigInt(json as number) : undefined),
    },
  ],
  ["Buffer", { jsonSchema: BYTES, read: readBytes }],
  ["Uint8Array", { jsonSchema: BYTES, read: readBytes }],
]);

interface Described {
  zodSchema: { _zod: { def: { type: string }; bag: { Class?: { name: string } } } };
  jsonSchema: object;
}

// No argument could ever satisfy these.
const NOT_FROM_JSON = ["set", "map", "symbol", "nan", "function", "file"];

/** For zod's conversion to JSON Schema. */
export function zodOptions(isOfArguments: boolean): Record<string, unknown> {
  return {
    unrepresentable: "any",
    override({ zodSchema: { _zod: zod }, jsonSchema }: Described): void {
      const { type } = zod.def;
      if (isOfArguments && NOT_FROM_JSON.includes(type)) {
        throw new TypeError(`code cannot pass a z.${type}(): take its JSON form, and transform it`);
      }
      Object.assign(jsonSchema, NATIVES.get(zod.bag.Class?.name ?? type)?.jsonSchema);
    },
  };
}

interface ZodIssue {
  readonly path: readonly PropertyKey[];
  readonly expected?: string;
  /** For a union, the issues of each member. */
  readonly errors?: readonly (readonly ZodIssue[])[];
}

type Change = [holder: object, key: PropertyKey, value: unknown];

/**
 * Puts a native value wherever zod asked for one and got its JSON form; false if there is no such
 * place. Following zod's issues, and not the schema, leaves it to zod to choose in a union.
 */
export function convertForZod(value: object, issues: readonly object[]): boolean {
  const changes = issues.flatMap((issue) => changesFor(value, issue as ZodIssue, []));
  for (const change of changes) Reflect.set(...change);
  return changes.length > 0;
}

function changesFor(root: object, issue: ZodIssue, above: readonly PropertyKey[]): Change[] {
  const path = [...above, ...issue.path];
  for (const member of issue.errors ?? []) {
    const changes = member.map((inner) => changesFor(root, inner, path));
    if (changes.every((each) => each.length > 0)) return changes.flat();
  }
  const key = path.pop();
  const holder = path.reduce(memberOf, root);
  if (key === undefined) return [];
  const value = NATIVES.get(issue.expected)?.read(memberOf(holder, key));
  return value === undefined ? [] : [[holder as object, key, value]];
}

function memberOf(holder: unknown, key: PropertyKey): unknown {
  const has = typeof holder === "object" && holder !== null && Object.hasOwn(holder, key);
  return has ? Reflect.get(holder, key) : undefined;
}
