import { Client } from "./client.js";
import { expectKeys } from "./errors.js";
import { Executor, over, RUN_KEYS, type RunOptions } from "./executor.js";
import { member, withGiven } from "./given.js";
import { launchOf, type LaunchOptions } from "./launch.js";
import { guarded, type Logger } from "./log.js";
import { Session } from "./session.js";

/** `tools`, `approve` and `onOutput` are defaults, which a run's own values replace. */
export interface RunnerOptions
  extends LaunchOptions, Pick<RunOptions, "tools" | "approve" | "onOutput"> {
  /** Lets the code, and so the model, read the message of any error that a tool throws. */
  includeDetailedErrors?: boolean | undefined;
  /** By default, warnings go to standard error. */
  logger?: Logger | undefined;
}

/** A session starts with `profile`, `files`, `inputs` and `mounts`. The rest apply to each call. */
export interface SessionOptions extends RunOptions {
  /** Starts from a saved session. */
  snapshot?: string | undefined;
  /** Takes up a session that is open already. */
  id?: string | undefined;
}

const START_KEYS = [
  ...["binary", "config", "python", "tools", "approve", "onOutput"],
  ...["includeDetailedErrors", "logger"],
];
const SESSION_KEYS = [...RUN_KEYS, "snapshot", "id"];

/** Runs code through a `codeward serve` process of its own, each run in a fresh worker. */
export class Runner extends Executor implements AsyncDisposable {
  /** Starts the process. Rejects with `StartError` if it is missing or refuses its options. */
  static async start(options: RunnerOptions = {}): Promise<Runner> {
    expectKeys(options, START_KEYS, "Runner.start");
    const { tools, approve, onOutput, logger, includeDetailedErrors = false } = options;
    const reporting = { logger: guarded(logger), includeDetailedErrors };
    const client = new Client(launchOf(options), reporting);
    // A mistake in the tools is reported now, and not at the first run.
    client.toolbox(tools);
    await client.connect().ready;
    return new Runner(client, over({}, { tools, approve, onOutput }));
  }

  /** The runner's process id, while it has one. */
  get pid(): number | undefined {
    return this.client.pid;
  }

  /** Opens a session, whose calls share variables and files. */
  async session(options: SessionOptions = {}): Promise<Session> {
    expectKeys(options, SESSION_KEYS, "session");
    const { id, snapshot, profile, files, inputs, mounts, ...forEachCall } = options;
    const defaults = over(this.defaults, forEachCall);
    if (id !== undefined) {
      if ((snapshot ?? profile ?? files ?? inputs ?? mounts) !== undefined) {
        throw new TypeError("a session that is open already takes no snapshot, and nothing given");
      }
      return new Session(this.client, defaults, id);
    }
    const members = member("snapshot", snapshot);
    const opened = await withGiven(options, (given) =>
      this.client.request({ method: "session.open", members: members + given }),
    );
    return new Session(this.client, defaults, (opened as { session: string }).session);
  }

  /** Removes a saved session from the store; false if it was not there. */
  async deleteSnapshot(snapshot: string): Promise<boolean> {
    const members = member("snapshot", snapshot);
    const result = await this.client.request({ method: "snapshot.delete", members });
    return (result as { deleted: boolean }).deleted;
  }

  /** Cancels any runs, and resolves when the process has ended. */
  close(): Promise<void> {
    return this.client.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
