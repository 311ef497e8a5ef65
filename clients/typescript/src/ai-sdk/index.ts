// Tools for the Vercel AI SDK, through which a model's code calls the SDK's own tools.

import { jsonSchema, type Tool as SdkTool, type ToolSet } from "ai";
import type { Approve } from "../approvals.js";
import { expectKeys } from "../errors.js";
import { over, RUN_KEYS, type RunOptions } from "../executor.js";
import type { Runner } from "../runner.js";
import type { Session } from "../session.js";
import type { Tool, Tools } from "../tools.js";
import { approvalFor, asksOnlyAbout } from "./approval.js";
import { nest, Turn, type Execution } from "./nested.js";
import { codeOutputOf, toModelOutput, type CodeOutput } from "./output.js";
import { approvalTool, type ApprovalInput } from "./pausing.js";

export type { CodeOutput, PausedQuestion } from "./output.js";
export { pauseMiddleware, type ApprovalInput } from "./pausing.js";

const NOT_FOR_AGENTS = ["signal", "context", "endSession"] as const;
const KEYS = [
  ...RUN_KEYS.filter((key) => !NOT_FOR_AGENTS.some((other) => other === key)),
  ...["toolsContext", "needsApproval"],
];

/** All but the first three are options of each run. `pause` needs `pauseMiddleware`. */
export interface CodeToolsOptions extends Omit<
  RunOptions,
  "tools" | (typeof NOT_FOR_AGENTS)[number]
> {
  /** What the code may call: the SDK's tools, and codeward's. */
  tools?: Readonly<Record<string, ToolSet[string] | Tool>> | undefined;
  /** The `context` of each of those tools, by its name. */
  toolsContext?: Readonly<Record<string, unknown>> | undefined;
  /** Whether the SDK asks before each run. By default it does if any tool needs approval. */
  needsApproval?: boolean | undefined;
}

/** `find_tools` is there only with many tools, and `approve_code` only with `pause`. */
export type CodeTools = {
  execute_code: SdkTool<{ code: string }, CodeOutput>;
  find_tools: SdkTool<{ query: string }, string>;
  approve_code: SdkTool<ApprovalInput, CodeOutput>;
};

/** The tools to give an agent. With a session, its calls share variables and files. */
export async function codeTools(
  executor: Runner | Session,
  options: CodeToolsOptions = {},
): Promise<CodeTools> {
  expectKeys(options, KEYS, "codeTools");
  const { tools: given, toolsContext, needsApproval, ...rest } = options;
  const each = over(executor.defaults, { ...rest, tools: given && (await nestAll(options)) });
  const { tools, profile, files, inputs, mounts, onOutput, traceparent } = each;
  const described = { tools, profile, files, inputs, mounts };
  const { description, instructions, inputSchema, findTools } = await executor.describe(described);
  const during = (execution: Execution) => ({
    signal: execution.abortSignal,
    context: new Turn(execution),
  });

  const made: Partial<CodeTools> = {
    execute_code: {
      description: `${description}\n\n${instructions}`,
      inputSchema: jsonSchema<{ code: string }>(inputSchema),
      needsApproval:
        needsApproval ??
        (!each.pause && Object.values(tools ?? {}).some((tool) => tool.requiresApproval)),
      async execute({ code }: { code: string }, execution: Execution) {
        const approval = approvalFor(execution);
        const approve: Approve = (request, call) =>
          approval && asksOnlyAbout(code, request)
            ? { approved: true, reason: approval.reason }
            : (each.approve?.(request, call) ?? false);
        return codeOutputOf(await executor.run(code, { ...each, ...during(execution), approve }));
      },
      toModelOutput,
    },
  };
  if (findTools) {
    made.find_tools = {
      description: findTools.description,
      inputSchema: jsonSchema<{ query: string }>(findTools.inputSchema),
      execute: ({ query }: { query: string }) => executor.findTools(query, described),
    };
  }
  if (each.pause) {
    made.approve_code = approvalTool((paused, answer, execution) =>
      executor.resume(paused, [answer], { tools, onOutput, traceparent, ...during(execution) }),
    );
  }
  // The SDK's types take no optional tool.
  return made as CodeTools;
}

async function nestAll({ tools = {}, toolsContext = {} }: CodeToolsOptions): Promise<Tools> {
  const contexts = new Map(Object.entries(toolsContext));
  const nested = Object.entries(tools).map(
    async ([name, tool]) => [name, await nest(name, tool, contexts.get(name))] as const,
  );
  return Object.fromEntries(await Promise.all(nested));
}
