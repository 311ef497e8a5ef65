// The SDK asks for approval only before a tool call. So each question of a paused run becomes a
// call of a tool, `approve_code`, which a middleware makes in the model's place and hides from it.

import { randomUUID } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { jsonSchema, simulateStreamingMiddleware } from "ai";
import type { LanguageModelMiddleware, Tool, ToolResultPart } from "ai";
import type { Answer } from "../approvals.js";
import { InvalidRequest } from "../errors.js";
import type { Outcome } from "../outcome.js";
import { approvalFor } from "./approval.js";
import type { Execution } from "./nested.js";
import { codeOutputOf, toModelOutput, type CodeOutput, type PausedQuestion } from "./output.js";

const TOOL_NAME = "approve_code";
const OWN_TOOLS = ["execute_code", TOOL_NAME];

/** The input of `approve_code`, which the SDK shows in its approval request. */
export interface ApprovalInput {
  readonly question: PausedQuestion;
  /** The `toolCallId` of the `execute_code` call whose run is paused. */
  readonly run: string;
  /** Set once the person has said no. The SDK then calls no tool, so a second call tells the run. */
  readonly refusal?: { readonly reason?: string | undefined };
}

type WrapOptions = Parameters<NonNullable<LanguageModelMiddleware["wrapGenerate"]>>[0];
type Params = WrapOptions["params"];
type Generated = Awaited<ReturnType<WrapOptions["doGenerate"]>>;
type Output = ToolResultPart["output"];

/** What matters here of a message, as the SDK gives it to a tool or to a model. */
interface Message {
  readonly role: string;
  readonly content: string | readonly Part[];
}

interface Part {
  readonly type: string;
  readonly toolCallId?: string;
  readonly toolName?: string;
  readonly input?: unknown;
  readonly output?: Output;
}

function partsOf(message: Message | undefined): readonly Part[] {
  return typeof message?.content === "object" ? message.content : [];
}

function pausedOutputOf({ toolName, output }: Part): CodeOutput | undefined {
  if (output?.type !== "json" || !OWN_TOOLS.includes(toolName ?? "")) return undefined;
  const value = output.value as CodeOutput | null;
  return value?.status === "paused" && value.question ? value : undefined;
}

export function approvalTool(
  resume: (paused: string, answer: Answer, execution: Execution) => Promise<Outcome>,
): Tool<ApprovalInput, CodeOutput> {
  return {
    description: "Asks a person a paused run's question. Copy `question` exactly.",
    inputSchema: jsonSchema<ApprovalInput>({
      type: "object",
      properties: { question: { type: "object" } },
      required: ["question"],
    }),
    needsApproval: ({ refusal }: ApprovalInput) => !refusal,
    async execute({ question, refusal }: ApprovalInput, execution: Execution) {
      // The person saw this input, so it must be the runner's question and not a model's wording.
      const isTrue = (execution.messages as Message[])
        .flatMap(partsOf)
        .some((part) => isDeepStrictEqual(pausedOutputOf(part)?.question, question));
      if (!isTrue) throw new InvalidRequest("no paused run has asked exactly that question");
      const approval = refusal ? undefined : approvalFor(execution);
      const answer = {
        id: question.id,
        approved: !!approval,
        reason: (refusal ?? approval)?.reason,
      };
      return codeOutputOf(await resume(question.paused, answer, execution));
    },
    toModelOutput,
  };
}

/** The inputs of the calls that the middleware has made, by their ids. */
function ownCalls(prompt: readonly Message[]): Map<unknown, ApprovalInput> {
  const calls = prompt
    .flatMap(partsOf)
    .filter((part) => part.type === "tool-call" && part.toolName === TOOL_NAME);
  return new Map(calls.map((part) => [part.toolCallId, part.input as ApprovalInput]));
}

/** The calls that take further the runs which the last results have left paused. */
function nextCalls(prompt: readonly Message[]): ApprovalInput[] {
  const calls = ownCalls(prompt);
  return partsOf(prompt.at(-1)).flatMap((part) => {
    const call = calls.get(part.toolCallId);
    const question = pausedOutputOf(part)?.question;
    if (question) return { question, run: call?.run ?? part.toolCallId ?? "" };
    if (!call || call.refusal || part.output?.type !== "execution-denied") return [];
    return { ...call, refusal: { reason: part.output.reason } };
  });
}

/** The prompt as if each run had given its last result at once. */
function withoutApprovals(prompt: readonly Message[]): Message[] {
  const calls = ownCalls(prompt);
  const latest = new Map<unknown, Part>();
  const shown = (part: Part): Part => {
    if (!pausedOutputOf(part)) return part;
    const last = latest.get(part.toolCallId) ?? part;
    latest.delete(part.toolCallId);
    const value = pausedOutputOf(last)?.text;
    return { ...part, output: value === undefined ? last.output : { type: "text", value } } as Part;
  };
  // From the end, since a provider may use a call's id again in a later turn.
  const fromTheEnd = prompt.toReversed().flatMap((message) => {
    if (typeof message.content === "string") return message;
    const content = message.content.flatMap((part) => {
      if (part.toolName !== TOOL_NAME) return shown(part);
      const run = calls.get(part.toolCallId)?.run;
      if (part.output && !latest.has(run)) latest.set(run, part);
      return [];
    });
    return content.length > 0 || message.content.length === 0 ? { ...message, content } : [];
  });
  return fromTheEnd.reverse();
}

function forModel(params: Params): Params {
  const prompt = withoutApprovals(params.prompt) as Params["prompt"];
  const tools = params.tools?.filter(({ name }) => name !== TOOL_NAME);
  return { ...params, prompt, ...(tools && { tools }) };
}

/** What to answer in the model's place, if a run is paused. */
function inPlaceOfModel({ prompt }: Params): Generated | undefined {
  const content = nextCalls(prompt).map((input) => ({
    type: "tool-call" as const,
    toolCallId: `approval-${randomUUID()}`,
    toolName: TOOL_NAME,
    input: JSON.stringify(input),
  }));
  if (content.length === 0) return undefined;
  return {
    content,
    finishReason: { unified: "tool-calls", raw: undefined },
    usage: {
      inputTokens: { total: 0, noCache: 0, cacheRead: 0, cacheWrite: 0 },
      outputTokens: { total: 0, text: 0, reasoning: 0 },
    },
    warnings: [],
  };
}

/** For `wrapLanguageModel`, with `codeTools(runner, { pause: true })`. */
export const pauseMiddleware: LanguageModelMiddleware = {
  specificationVersion: "v3",
  async wrapGenerate({ model, params }) {
    return inPlaceOfModel(params) ?? model.doGenerate(forModel(params));
  },
  async wrapStream(options) {
    const generated = inPlaceOfModel(options.params);
    const { wrapStream: asStream } = simulateStreamingMiddleware();
    if (!generated || !asStream) return options.model.doStream(forModel(options.params));
    return asStream({ ...options, doGenerate: () => Promise.resolve(generated) });
  },
};
