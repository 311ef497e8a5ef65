// The SDK's own tools, as tools that code can call.

import { asSchema, type FlexibleSchema, type ModelMessage, type ToolSet } from "ai";
import { isStandard, jsonSchemaOf } from "../schema.js";
import type { Issue, JsonSchema, StandardSchema } from "../schema.js";
import { Tool, tool } from "../tools.js";

/** What the SDK passes to a tool beside its input. Other keys are passed on as they are. */
export interface Execution {
  toolCallId: string;
  messages: ModelMessage[];
  abortSignal?: AbortSignal | undefined;
}

/** The `context` of a run that an agent asked for. */
export class Turn {
  #calls = 0;

  constructor(readonly execution: Execution) {}

  /** Each call has an id of its own, since tools use it to recognise a repeated call. */
  nextCall(abortSignal: AbortSignal): Execution {
    const toolCallId = `${this.execution.toolCallId}-${++this.#calls}`;
    return { ...this.execution, toolCallId, abortSignal };
  }
}

/** The parts of a tool that matter here, in versions 6 and 7 of the SDK. */
interface SdkTool {
  description?: string | ((options: { context: unknown }) => string);
  inputSchema: FlexibleSchema<unknown>;
  outputSchema?: FlexibleSchema<unknown>;
  contextSchema?: FlexibleSchema<unknown>;
  needsApproval?: unknown;
  execute?: (input: unknown, options: Execution & { context: unknown }) => unknown;
}

export async function nest(
  name: string,
  given: ToolSet[string] | Tool,
  givenContext: unknown,
): Promise<Tool> {
  if (given instanceof Tool) return given;
  const sdkTool = given as SdkTool;
  const { description, outputSchema, contextSchema } = sdkTool;
  if (!sdkTool.execute) throw new TypeError(`code cannot call "${name}", which has no execute`);
  const context = contextSchema ? await contextOf(name, contextSchema, givenContext) : givenContext;
  return tool({
    description: typeof description === "function" ? description({ context }) : description,
    inputSchema: await standardOf(sdkTool.inputSchema),
    // The SDK does not hold a tool to its output schema, so here too it only describes.
    outputSchema: outputSchema && jsonSchemaOf(await standardOf(outputSchema), "output"),
    // A function decides by the arguments, which nobody knows until the code has begun.
    requiresApproval: Boolean(sdkTool.needsApproval),
    execute(input, call) {
      const execution = (call.context as Turn).nextCall(call.signal);
      return lastOf(sdkTool.execute?.(input, { ...execution, context }));
    },
  });
}

async function contextOf(name: string, schema: FlexibleSchema<unknown>, given: unknown) {
  const validated = await asSchema(schema).validate?.(given);
  if (validated?.success === false) {
    throw new TypeError(`toolsContext does not fit "${name}"`, { cause: validated.error });
  }
  return validated ? validated.value : given;
}

/** Any schema that the SDK takes: also zod 3's, its own `jsonSchema()` and lazy ones. */
async function standardOf(given: FlexibleSchema<unknown>): Promise<StandardSchema | JsonSchema> {
  if (isStandard(given) && (given as StandardSchema)["~standard"].jsonSchema) {
    return given;
  }
  const schema = asSchema(given);
  const described = (await schema.jsonSchema) as JsonSchema;
  if (!schema.validate) return described;
  return {
    "~standard": {
      vendor: "ai",
      jsonSchema: { input: () => described, output: () => described },
      async validate(value) {
        const validated = await schema.validate?.(value);
        if (validated?.success) return { value: validated.value };
        const { issues, message } = validated?.error as Error & { issues?: Issue[] };
        return { issues: issues ?? [{ message }] };
      },
    },
  };
}

/** A tool that yields its progress answers with what it yields last. */
async function lastOf(answer: unknown): Promise<unknown> {
  if (typeof answer !== "object" || !answer || !(Symbol.asyncIterator in answer)) return answer;
  let last: unknown;
  for await (last of answer as AsyncIterable<unknown>);
  return last;
}
