import { cannotStart } from "./child.js";
import { Connection } from "./connection.js";
import { CodewardError, Undelivered, UnknownToolset } from "./errors.js";
import type { Host, Reporting } from "./host.js";
import type { Launch } from "./launch.js";
import { Toolbox, type Tools } from "./tools.js";

export interface Request {
  readonly method: string;
  /** The parameters, each after a comma. */
  readonly members: string;
  readonly toolbox?: Toolbox;
  readonly host?: Host;
  readonly signal?: AbortSignal | undefined;
}

const NO_TOOLS = new Toolbox();
// One listener for each signal, however many runs share it: Node warns of more than ten.
const hostsBySignal = new WeakMap<AbortSignal, Set<Host>>();

function hostsOf(signal: AbortSignal): Set<Host> {
  const known = hostsBySignal.get(signal);
  if (known) return known;
  const hosts = new Set<Host>();
  signal.addEventListener("abort", () => hosts.forEach((host) => host.cancel?.()), { once: true });
  hostsBySignal.set(signal, hosts);
  return hosts;
}

/** Delivers requests to a runner, which it starts again if it has died. */
export class Client {
  readonly reporting: Reporting;
  readonly #launch: Launch;
  #connection: Connection | undefined;
  #lastToolbox = NO_TOOLS;
  /** Every process that has not ended: one that no longer listens may take a while. */
  readonly #connections = new Set<Connection>();
  #isClosed = false;

  constructor(launch: Launch, reporting: Reporting) {
    this.#launch = launch;
    this.reporting = reporting;
  }

  get pid(): number | undefined {
    return this.#connection?.child.pid;
  }

  toolbox(tools: Tools | undefined): Toolbox {
    return tools ? (this.#lastToolbox = this.#lastToolbox.holding(tools)) : NO_TOOLS;
  }

  connect(): Connection {
    if (this.#isClosed) throw new CodewardError("the runner is closed");
    if (this.#connection?.child.isListening) return this.#connection;
    try {
      const fresh = (this.#connection = new Connection(this.#launch, this.reporting.logger));
      this.#connections.add(fresh);
      void fresh.child.ended.then(() => this.#connections.delete(fresh));
      return fresh;
    } catch (error) {
      throw cannotStart(error);
    }
  }

  /** The result of a request, or nothing if its signal aborted before it was sent. */
  async request({ method, members, toolbox, host, signal }: Request): Promise<unknown> {
    if (host && signal) hostsOf(signal).add(host);
    let declared = toolbox?.declaring ?? "";
    let mayRestart = true;
    try {
      // A request is sent again only when the runner is known to have done nothing with it.
      for (;;) {
        const connection = this.connect();
        if (!connection.child.hasStarted) await connection.ready;
        if (signal?.aborted) return undefined;
        try {
          return await connection.request(method, members + declared, host);
        } catch (error) {
          if (error instanceof Undelivered && mayRestart) mayRestart = false;
          else if (error instanceof UnknownToolset && declared === toolbox?.declaring) {
            declared += toolbox.inFull;
          } else throw error;
        }
      }
    } finally {
      if (host && signal) hostsOf(signal).delete(host);
    }
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    await Promise.all([...this.#connections].map((connection) => connection.close()));
  }
}
