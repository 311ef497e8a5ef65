import { resolve } from "node:path";
import { approvalOf, type Answer, type Approve } from "./approvals.js";
import type { Client } from "./client.js";
import { expectKeys } from "./errors.js";
import { GIVEN_KEYS, member, withGiven, type Given } from "./given.js";
import { Host, type OnOutput } from "./host.js";
import { limit } from "./json.js";
import {
  descriptionOf,
  outcomeOf,
  verdictOf,
  type Description,
  type Outcome,
  type Verdict,
  type WireDescription,
  type WireOutcome,
} from "./outcome.js";
import type { Tools } from "./tools.js";

export interface DescribeOptions extends Given {
  tools?: Tools | undefined;
}

export interface CheckOptions extends DescribeOptions {
  /** Shown to the policies, and recorded in the audit log. */
  labels?: Readonly<Record<string, string>> | undefined;
}

/** The options of a run that do not outlast a pause. */
export interface ResumeOptions {
  tools?: Tools | undefined;
  /** Passed to each tool. Neither the code nor the model sees it. */
  context?: unknown;
  /** Gets what the code prints, in order. If it throws, the run is cancelled and `run` rejects. */
  onOutput?: OnOutput | undefined;
  /** Stops the run, whose outcome then has the status `cancelled`. */
  signal?: AbortSignal | undefined;
  /** A W3C Trace Context header, which puts the run in the caller's trace. */
  traceparent?: string | undefined;
}

export interface RunOptions extends CheckOptions, ResumeOptions {
  /** Asked when approval is needed. Without it, or unless it says yes, the answer is no. */
  approve?: Approve | undefined;
  /** A question ends the request with the status `paused`, in place of a call of `approve`. */
  pause?: boolean | undefined;
  /** A shorter time limit than the configured one. */
  timeoutSeconds?: number | undefined;
  /** Saves new and changed files there, whatever their size, in place of returning their data. */
  outputFolder?: string | undefined;
  /** In a session: the interpreter exits after this call, and the session closes. */
  endSession?: boolean | undefined;
}

const DESCRIBE_KEYS = [...GIVEN_KEYS, "tools"];
const CHECK_KEYS = [...DESCRIBE_KEYS, "labels"];
const RESUME_KEYS = ["tools", "context", "onOutput", "signal", "traceparent"];
export const RUN_KEYS = [
  ...new Set([...RESUME_KEYS, ...CHECK_KEYS]),
  ...["approve", "pause", "timeoutSeconds", "outputFolder", "endSession"],
];

const UNSENT = {
  execute: "The run was cancelled before it started.",
  resume: "The request was cancelled before it was sent, so the run is still paused.",
};

/** `options` laid over `defaults`. An option that is `undefined` was not given. */
export function over(defaults: RunOptions, options: RunOptions): RunOptions {
  const merged: Record<string, unknown> = { ...defaults };
  for (const [key, value] of Object.entries(options)) {
    if (value !== undefined) merged[key] = value;
  }
  return merged;
}

/** What a runner and a session have in common. */
export abstract class Executor {
  /** The options that a call has unless it brings its own. */
  readonly defaults: Readonly<RunOptions>;
  /** @internal */
  protected readonly client: Client;
  readonly #session: string;

  /** @internal */
  protected constructor(client: Client, defaults: RunOptions, session?: string) {
    this.client = client;
    this.defaults = defaults;
    this.#session = member("session", session);
  }

  /** Runs code. A failure or a denial is an outcome, and rejects nothing. */
  async run(code: string, options: RunOptions = {}): Promise<Outcome> {
    const all = this.#options(options, RUN_KEYS, "run");
    const members =
      member("code", code) +
      this.#session +
      member("labels", all.labels) +
      member("pause", all.pause || undefined) +
      member("timeout_seconds", limit(all.timeoutSeconds)) +
      member("output_folder", all.outputFolder && resolve(all.outputFolder)) +
      member("end_session", all.endSession || undefined);
    return await withGiven(all, (given) => this.#host("execute", members + given, all));
  }

  /** Answers a paused run's questions, and goes on with it. Bring its tools again. */
  async resume(
    paused: string,
    answers: readonly Answer[],
    options: ResumeOptions = {},
  ): Promise<Outcome> {
    const all = this.#options(options, RESUME_KEYS, "resume");
    const listed = answers.map((answer) => ({ id: answer.id, ...approvalOf(answer) }));
    return await this.#host("resume", member("paused", paused) + member("answers", listed), all);
  }

  /** Asks the policies about code, without running it. */
  async check(code: string, options: CheckOptions = {}): Promise<Verdict> {
    const all = this.#options(options, CHECK_KEYS, "check");
    const members = member("code", code) + member("labels", all.labels);
    return verdictOf((await this.#inquire("check", members, all)) as WireOutcome);
  }

  /** What to tell a model about `execute_code`, these tools and the rules in force. */
  async describe(options: DescribeOptions = {}): Promise<Description> {
    const all = this.#options(options, DESCRIBE_KEYS, "describe");
    return descriptionOf((await this.#inquire("describe", "", all)) as WireDescription);
  }

  /** The full stubs of the tools that best match a few words, or names. */
  async findTools(query: string, options: DescribeOptions = {}): Promise<string> {
    const all = this.#options(options, DESCRIBE_KEYS, "findTools");
    const found = await this.#inquire("find_tools", member("query", query), all);
    return (found as { text: string }).text;
  }

  #options(options: RunOptions, known: string[], method: string): RunOptions {
    expectKeys(options, known, method);
    return over(this.defaults, options);
  }

  #inquire(method: string, members: string, options: RunOptions): Promise<unknown> {
    const toolbox = this.client.toolbox(options.tools);
    return withGiven(options, (given) =>
      this.client.request({ method, members: members + this.#session + given, toolbox }),
    );
  }

  /** Sends a request that runs code, and answers for that code until it ends or pauses. */
  async #host(method: keyof typeof UNSENT, members: string, options: RunOptions): Promise<Outcome> {
    const { client } = this;
    const toolbox = client.toolbox(options.tools);
    const host = new Host(toolbox, options, client.reporting);
    if (options.onOutput) members += ',"stream":true';
    members += member("traceparent", options.traceparent);
    const wire = await client.request({ method, members, toolbox, host, signal: options.signal });
    if (host.shown) await host.shown;
    return outcomeOf((wire ?? { status: "cancelled", text: UNSENT[method] }) as WireOutcome);
  }
}
