// The SDK's agent loop, with a model that follows a script.

import {
  simulateStreamingMiddleware,
  stepCountIs,
  ToolLoopAgent,
  wrapLanguageModel,
  type ModelMessage,
  type ToolSet,
} from "ai";
import * as sdk from "ai";
import { MockLanguageModelV3 } from "ai/test";
import { pauseMiddleware } from "codeward/ai-sdk";

export const IS_VERSION_7 = "isStepCount" in sdk;

/** One turn of the model: code to run, or the calls to make, as names and inputs. */
type Turn = string | [name: string, input: object][];

interface Options {
  pauses?: boolean;
  streams?: boolean;
  /** For the agent. */
  settings?: object;
}

export class Chat {
  messages: ModelMessage[] = [{ role: "user", content: "Go." }];
  /** The open approval requests. */
  requests: { approvalId: string; toolName: string; input: unknown }[] = [];
  readonly model: MockLanguageModelV3;

  constructor(
    public tools: ToolSet,
    script: Turn[],
    readonly options: Options = {},
  ) {
    const turns = script.values();
    this.model = new MockLanguageModelV3({
      doGenerate: () => {
        const turn = turns.next().value ?? [];
        const calls = typeof turn === "string" ? [["execute_code", { code: turn }] as const] : turn;
        // Like some providers, it uses the same ids in every turn.
        const content = calls.map(([toolName, input], index) => ({
          type: "tool-call" as const,
          toolCallId: `call-${index}`,
          toolName,
          input: JSON.stringify(input),
        }));
        return Promise.resolve({
          content: content.length > 0 ? content : [{ type: "text", text: "Done." }],
          finishReason: { unified: content.length > 0 ? "tool-calls" : "stop", raw: undefined },
          usage: {
            inputTokens: { total: 1, noCache: 1, cacheRead: 0, cacheWrite: 0 },
            outputTokens: { total: 1, text: 1, reasoning: 0 },
          },
          warnings: [],
        });
      },
    });
  }

  /** The tool results that the model was last shown. */
  get results(): { type: string; value?: unknown }[] {
    const prompt = this.model.doGenerateCalls.at(-1)?.prompt ?? [];
    return prompt
      .flatMap((message) => (message.role === "tool" ? message.content : []))
      .flatMap((part) => (part.type === "tool-result" ? [part.output] : []));
  }

  get agent() {
    const { pauses, settings } = this.options;
    const middleware = [...(pauses ? [pauseMiddleware] : []), simulateStreamingMiddleware()];
    const model = wrapLanguageModel({ model: this.model, middleware });
    return new ToolLoopAgent({ model, tools: this.tools, stopWhen: stepCountIs(20), ...settings });
  }

  /** Runs the agent until it is done or needs approval. The history goes through JSON. */
  async go(abortSignal = new AbortController().signal): Promise<void> {
    const { agent } = this;
    const call = { messages: this.messages, abortSignal };
    const result = await (this.options.streams ? agent.stream(call) : agent.generate(call));
    this.requests = (await result.content)
      .filter((part) => part.type === "tool-approval-request")
      .map(({ approvalId, toolCall }) => ({ approvalId, ...toolCall }));
    // Version 6 has no `responseMessages`.
    const either = result as unknown as {
      responseMessages?: Promise<ModelMessage[]>;
      response: Promise<{ messages: ModelMessage[] }>;
    };
    const added = (await either.responseMessages) ?? (await either.response).messages;
    this.messages = JSON.parse(JSON.stringify([...this.messages, ...added])) as ModelMessage[];
  }

  /** Answers the open requests in order, and goes on. */
  async answer(...decisions: (boolean | { approved: boolean; reason: string })[]): Promise<void> {
    const content = decisions.map((decision, index) => ({
      type: "tool-approval-response" as const,
      approvalId: this.requests[index]?.approvalId ?? "",
      ...(typeof decision === "boolean" ? { approved: decision } : decision),
    }));
    this.messages.push({ role: "tool", content });
    await this.go();
  }
}
