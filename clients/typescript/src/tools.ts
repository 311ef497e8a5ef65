import { createHash } from "node:crypto";
import { expectKeys, ToolError } from "./errors.js";
import { limit, stringify, type Value } from "./json.js";
import {
  isStandard,
  jsonSchemaOf,
  placeOf,
  validateJson,
  type JsonSchema,
  type StandardSchema,
} from "./schema.js";

/** What a tool learns of its call, beside the arguments. */
export interface Call {
  /** Aborts when nobody needs the answer any more. */
  readonly signal: AbortSignal;
  /** The run's `context`, which neither the code nor the model sees. */
  readonly context: unknown;
}

export interface ToolDefinition<Arguments, Answer> {
  /** What the model reads. */
  description?: string | undefined;
  /** A schema of an object, whose keys are the arguments. Without it, the tool takes none. */
  inputSchema?: StandardSchema<unknown, Arguments> | JsonSchema | undefined;
  /** Types the answer for the model and the code. A Standard Schema also validates it. */
  outputSchema?: StandardSchema<Answer, unknown> | JsonSchema | undefined;
  /** The JSON Schema of an `inputSchema` whose library cannot give one. */
  inputJsonSchema?: JsonSchema | undefined;
  /** The same for `outputSchema`. */
  outputJsonSchema?: JsonSchema | undefined;
  /** A person must agree first. */
  requiresApproval?: boolean | undefined;
  /** A call that takes longer fails, and the code can catch that. */
  timeoutSeconds?: number | undefined;
  execute: (args: Arguments, call: Call) => NoInfer<Answer> | PromiseLike<NoInfer<Answer>>;
}

const DEFINITION_KEYS = [
  ...["description", "inputSchema", "outputSchema", "inputJsonSchema", "outputJsonSchema"],
  ...["requiresApproval", "timeoutSeconds", "execute"],
];
const NO_ARGUMENTS = { type: "object", properties: {}, additionalProperties: false };
const NAMES_BYTES = /"contentEncoding":"base64"|"format":"byte"/;
const ISSUES_SHOWN = 10;
// Longer declarations take more time to send and read than a small run does.
const INLINE_CHARACTERS = 4096;

/** A function that code may call. Made by `tool`. */
export class Tool {
  readonly requiresApproval: boolean;
  /** @internal What the runner is told, but for the name: members of a JSON object. */
  readonly declaration: string;
  readonly #definition: ToolDefinition<unknown, unknown>;
  readonly #givesBytes: boolean;

  /** @internal */
  constructor(definition: ToolDefinition<unknown, unknown>) {
    expectKeys(definition, DEFINITION_KEYS, "a tool");
    if (typeof definition.execute !== "function") throw new TypeError("a tool needs `execute`");
    const { inputSchema = NO_ARGUMENTS, outputSchema } = definition;
    const output =
      definition.outputJsonSchema ?? (outputSchema && jsonSchemaOf(outputSchema, "output"));
    this.requiresApproval = Boolean(definition.requiresApproval);
    this.declaration = stringify({
      description: definition.description,
      input_schema: definition.inputJsonSchema ?? jsonSchemaOf(inputSchema, "input"),
      output_schema: output,
      requires_approval: this.requiresApproval || undefined,
      checks_arguments: isStandard(inputSchema) || undefined,
      timeout_seconds: limit(definition.timeoutSeconds),
    }).slice(1, -1);
    this.#definition = { ...definition };
    this.#givesBytes = NAMES_BYTES.test(stringify(output));
  }

  /** @internal The arguments as the function takes them. Calls nothing but the schema. */
  async read(args: object): Promise<unknown> {
    const { inputSchema } = this.#definition;
    if (!isStandard(inputSchema)) return args;
    const validated = await validateJson(inputSchema, args);
    if (!validated.issues) return validated.value;
    const issues = validated.issues.slice(0, ISSUES_SHOWN);
    const told = issues.map((issue) => `${placeOf(issue) || "the arguments"}: ${issue.message}`);
    throw new ToolError(told.join("; "));
  }

  /** @internal */
  execute(args: unknown, call: Call): unknown {
    return this.#definition.execute(args, call);
  }

  /** @internal The answer as JSON text. */
  async write(answer: unknown): Promise<string> {
    const { outputSchema } = this.#definition;
    if (!isStandard(outputSchema)) return stringify(answer, this.#givesBytes);
    const validated = await outputSchema["~standard"].validate(answer);
    if (!validated.issues) return stringify(validated.value, this.#givesBytes);
    // A library's message may quote the value, which the code was not meant to get.
    const place = validated.issues.slice(0, 1).map(placeOf).join();
    const message = `it does not fit its schema${place && ` at ${place}`}`;
    throw new ToolError(message, { cause: validated.issues });
  }
}

/** Makes a function into a tool. Throws `TypeError` if a schema cannot be shown to the model. */
export function tool<Arguments = Record<string, Value>, Answer = unknown>(
  definition: ToolDefinition<Arguments, Answer>,
): Tool {
  return new Tool(definition as ToolDefinition<unknown, unknown>);
}

/** Tools, by the names under which code calls them. */
export type Tools = Readonly<Record<string, Tool>>;

/** The tools of one run, with the parameters that declare them, each after a comma. */
export class Toolbox {
  readonly byName: ReadonlyMap<string, Tool>;
  /** The tools, or for many only a name for them. */
  readonly declaring: string;
  /** What to add for a runner that does not know that name. */
  readonly inFull: string;

  constructor(tools: Tools = {}) {
    this.byName = new Map(Object.entries(tools));
    const listed = [...this.byName].map(([name, each]) => {
      if (!(each instanceof Tool)) throw new TypeError(`"${name}" was not made by tool()`);
      return `{"name":${JSON.stringify(name)},${each.declaration}}`;
    });
    this.inFull = listed.length > 0 ? `,"tools":[${listed.join()}]` : "";
    this.declaring =
      this.inFull.length <= INLINE_CHARACTERS
        ? this.inFull
        : `,"toolset":"${createHash("sha256").update(this.inFull).digest("hex")}"`;
  }

  /** A toolbox of exactly `tools`: this one, if that is what it holds. */
  holding(tools: Tools): Toolbox {
    if (Symbol.iterator in tools) throw new TypeError("tools must be an object, by name");
    const names = Object.keys(tools);
    const isSame =
      names.length === this.byName.size &&
      names.every((name) => this.byName.has(name) && this.byName.get(name) === tools[name]);
    return isSame ? this : new Toolbox(tools);
  }
}
