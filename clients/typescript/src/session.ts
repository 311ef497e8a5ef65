import type { Client } from "./client.js";
import { RunnerDied, UnknownSession } from "./errors.js";
import { Executor, type RunOptions } from "./executor.js";
import { member } from "./given.js";
import { outcomeOf, type Outcome, type Saved, type WireOutcome } from "./outcome.js";

/** One worker, kept across calls, and so its variables and files. Made by `Runner.session`. */
export class Session extends Executor implements AsyncDisposable {
  readonly id: string;

  /** @internal */
  constructor(client: Client, defaults: RunOptions, id: string) {
    super(client, defaults, id);
    this.id = id;
  }

  /** Stores the variables and files as they are now. The session goes on. */
  async save(): Promise<Saved> {
    const saved = (await this.#request("session.save")) as { snapshot: string; left_out: string[] };
    return { snapshot: saved.snapshot, leftOut: saved.left_out };
  }

  /**
   * Lets the interpreter exit, as after a script, unless the session has ended already.
   * Gives an outcome if that printed, failed or changed files.
   */
  async close(): Promise<Outcome | undefined> {
    if (this.client.pid === undefined) return undefined;
    try {
      const { outcome } = (await this.#request("session.close")) as { outcome?: WireOutcome };
      return outcome && outcomeOf(outcome);
    } catch (error) {
      if (error instanceof UnknownSession || error instanceof RunnerDied) return undefined;
      throw error;
    }
  }

  /** Closes the session, and logs a failure, since nobody receives the outcome. */
  async [Symbol.asyncDispose](): Promise<void> {
    const ending = await this.close();
    if (ending && !ending.ok) this.client.reporting.logger.warn(`a session ended: ${ending.text}`);
  }

  #request(method: string): Promise<unknown> {
    return this.client.request({ method, members: member("session", this.id) });
  }
}
