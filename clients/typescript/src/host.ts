// The application's side of one run: its callbacks, and what the code may learn from them.

import { AsyncResource } from "node:async_hooks";
import { approvalOf, type ApprovalRequest, type Approve } from "./approvals.js";
import { ToolError } from "./errors.js";
import { NotJson, stringify } from "./json.js";
import type { Logger } from "./log.js";
import type { Call, Toolbox } from "./tools.js";

export type Stream = "stdout" | "stderr";
export type OnOutput = (stream: Stream, text: string) => unknown;
type Reply = { json: string } | { failure: string };

export const WITHDRAWN = "the call was withdrawn";

/** A request of the runner. */
export class Ask {
  isWithdrawn = false;
  // Made only if it is wanted, since that takes longer than the rest of a call.
  #controller: AbortController | undefined;

  constructor(
    readonly method: string,
    readonly params: object,
  ) {}

  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    if (this.isWithdrawn) this.#controller.abort();
    return this.#controller.signal;
  }

  withdraw(): void {
    this.isWithdrawn = true;
    this.#controller?.abort();
  }
}

class AskedCall implements Call {
  readonly #ask: Ask;

  constructor(
    ask: Ask,
    readonly context: unknown,
  ) {
    this.#ask = ask;
  }

  get signal(): AbortSignal {
    return this.#ask.signal;
  }
}

export interface Reporting {
  readonly logger: Logger;
  readonly includeDetailedErrors: boolean;
}

interface Callbacks {
  readonly approve?: Approve | undefined;
  readonly onOutput?: OnOutput | undefined;
  readonly context?: unknown;
}

export class Host {
  /** Stops the run. The connection sets it when the request is sent. */
  cancel: (() => void) | undefined;
  /** Settles when the output callback has had all output so far, or has failed. */
  shown: Promise<unknown> | undefined;
  // Without it, callbacks would see the `AsyncLocalStorage` of whoever started the runner.
  readonly #caller = new AsyncResource("codeward");
  readonly #toolbox: Toolbox;
  readonly #callbacks: Callbacks;
  readonly #reporting: Reporting;

  constructor(toolbox: Toolbox, callbacks: Callbacks, reporting: Reporting) {
    this.#toolbox = toolbox;
    this.#callbacks = callbacks;
    this.#reporting = reporting;
  }

  /** Never rejects. */
  answer(ask: Ask): Promise<Reply> {
    const reply = this.#caller.runInAsyncScope(() => this.#reply(ask));
    // Even reading what a tool threw can throw.
    return reply.catch(() => ({ failure: "Error" }));
  }

  show(stream: Stream, text: string): void {
    this.#caller.runInAsyncScope(() => {
      const earlier = this.shown ?? Promise.resolve();
      this.shown = earlier.then(async () => {
        try {
          await this.#callbacks.onOutput?.(stream, text);
        } catch (error) {
          this.cancel?.();
          throw error;
        }
      });
      // The run's caller gets the error, once the run has ended.
      this.shown.catch(() => undefined);
    });
  }

  async #reply(ask: Ask): Promise<Reply> {
    // The rest of the chunk is read first, so a call that is withdrawn in it never starts.
    await Promise.resolve();
    if (ask.isWithdrawn) return { failure: WITHDRAWN };
    if (ask.method === "approval.request") return this.#decide(ask);
    if (ask.method === "tool.call" || ask.method === "tool.check") return this.#call(ask);
    return { failure: `this client does not know the method ${ask.method}` };
  }

  async #decide(ask: Ask): Promise<Reply> {
    const { run, ...request } = ask.params as ApprovalRequest & { run: number };
    try {
      const decision = await this.#callbacks.approve?.(request, { signal: ask.signal });
      return { json: stringify(approvalOf(decision)) };
    } catch (error) {
      this.#warn(ask, "the approval callback failed, so the answer is no", error);
      return { json: stringify(approvalOf(false)) };
    }
  }

  async #call(ask: Ask): Promise<Reply> {
    const { name, arguments: given } = ask.params as { name: string; arguments: object };
    const tool = this.#toolbox.byName.get(name);
    if (!tool) return { failure: `this run has no tool named ${name}` };
    let answer: unknown;
    try {
      const args = await tool.read(given);
      if (ask.method === "tool.check") return { json: "null" };
      if (ask.isWithdrawn) return { failure: WITHDRAWN };
      answer = await tool.execute(args, new AskedCall(ask, this.#callbacks.context));
    } catch (error) {
      if (!(error instanceof ToolError)) this.#warn(ask, `the tool ${name} failed`, error);
      return { failure: this.#told(error) };
    }
    try {
      return { json: await tool.write(answer) };
    } catch (error) {
      this.#warn(ask, `the answer of the tool ${name} cannot be sent`, error);
      const why = error instanceof NotJson ? error.message : this.#told(error);
      return { failure: `the tool ran, but its answer cannot be sent: ${why}` };
    }
  }

  #warn(ask: Ask, message: string, error: unknown): void {
    const hasStoppedAsAsked = ask.isWithdrawn && (error as Error | null)?.name === "AbortError";
    if (!hasStoppedAsAsked) this.#reporting.logger.warn(message, error);
  }

  /** What the code, and so the model, learns of an error, whose text may hold a secret. */
  #told(error: unknown): string {
    if (error instanceof ToolError) return error.message || error.name;
    const isError = error instanceof Error;
    const kind = (isError && error.constructor.name) || "Error";
    const text = isError ? error.message : typeof error === "string" ? error : "";
    return this.#reporting.includeDetailedErrors && text ? `${kind}: ${text}` : kind;
  }
}
