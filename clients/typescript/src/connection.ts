// JSON-RPC with one runner process: matches each message to the request that it belongs to.

import { Child } from "./child.js";
import { errorOf, Undelivered } from "./errors.js";
import { Ask, WITHDRAWN, type Host, type Stream } from "./host.js";
import { parse } from "./json.js";
import type { Launch } from "./launch.js";
import type { Logger } from "./log.js";

interface Message {
  id?: number;
  method?: string;
  params?: { run: number; id: number; stream: Stream; text: string };
  result?: unknown;
  error?: { code: number; message: string };
}

/** A request that awaits its response. */
interface Exchange {
  readonly resolve: (result: unknown) => void;
  readonly reject: (error: unknown) => void;
  readonly host: Host | undefined;
  /** What the runner has asked on its behalf, and has no answer to yet. */
  readonly asks: Map<number, Ask>;
}

const TOOL_FAILED = -32000;

export class Connection {
  readonly child: Child;
  /** Settles when the runner has accepted its configuration, or has not. */
  readonly ready: Promise<void>;
  readonly #pending = new Map<number, Exchange>();
  #lastId = 0;
  #isBroken = false;

  constructor(launch: Launch, logger: Logger) {
    this.child = new Child(launch, logger, (lines) => this.#receive(lines));
    void this.child.ended.then((cause) => {
      for (const id of this.#pending.keys()) this.#finish(id)?.reject(cause);
    });
    // Any answer shows that it has started, and this request costs it nothing.
    this.ready = this.request("cancel", ',"run":0').then(
      () => this.child.markStarted(),
      async (error: unknown) => {
        this.child.end();
        const cause = await this.child.ended;
        throw error instanceof Undelivered ? cause : error;
      },
    );
  }

  /** Sends a request, each of whose parameters follows a comma, and gives its result. */
  request(method: string, members: string, host?: Host): Promise<unknown> {
    return new Promise((resolve, reject) => {
      const id = ++this.#lastId;
      if (!this.#send(`"id":${id},"method":"${method}","params":{${members.slice(1)}}`)) {
        throw new Undelivered("the runner has ended");
      }
      this.#pending.set(id, { resolve, reject, host, asks: new Map() });
      this.child.keepAlive(true);
      if (host) host.cancel = () => this.#cancel(id);
    });
  }

  /** Cancels what is under way, and ends the process. */
  async close(): Promise<void> {
    for (const id of this.#pending.keys()) this.#cancel(id);
    this.child.end();
    await this.child.ended;
  }

  #send(members: string): boolean {
    return this.child.send(`{"jsonrpc":"2.0",${members}}\n`);
  }

  #cancel(id: number): void {
    if (this.#pending.has(id)) this.#send(`"method":"cancel","params":{"run":${id}}`);
  }

  #fail(id: number, text: string): void {
    // A lone surrogate is not text to the runner.
    const error = { code: TOOL_FAILED, message: text.toWellFormed() };
    this.#send(`"id":${id},"error":${JSON.stringify(error)}`);
  }

  #finish(id: number): Exchange | undefined {
    const exchange = this.#pending.get(id);
    this.#pending.delete(id);
    if (this.#pending.size === 0) this.child.keepAlive(false);
    exchange?.asks.forEach((ask) => ask.withdraw());
    return exchange;
  }

  #receive(lines: string[]): void {
    if (this.#isBroken) return;
    try {
      for (const line of lines) this.#dispatch(parse(line) as Message);
    } catch {
      this.#isBroken = true;
      this.child.kill("it sent something that is no message");
    }
  }

  #dispatch({ id, method, params, result, error }: Message): void {
    if (method === undefined || params === undefined) {
      // An error that names no request would otherwise leave one waiting for ever.
      if (typeof id !== "number") throw new TypeError("a response must have an id");
      const exchange = this.#finish(id);
      if (error) exchange?.reject(errorOf(error));
      else exchange?.resolve(result);
      return;
    }
    const exchange = this.#pending.get(params.run);
    if (!exchange?.host) {
      if (id !== undefined) this.#fail(id, WITHDRAWN);
    } else if (id !== undefined) {
      this.#answer(id, new Ask(method, params), exchange.host, exchange.asks);
    } else if (method === "output") {
      exchange.host.show(params.stream, params.text);
    } else if (method === "withdraw") {
      exchange.asks.get(params.id)?.withdraw();
    }
  }

  /** Even a withdrawn call is answered only once it has ended: until then it is in flight. */
  #answer(id: number, ask: Ask, host: Host, asks: Map<number, Ask>): void {
    asks.set(id, ask);
    void host.answer(ask).then((reply) => {
      asks.delete(id);
      if ("failure" in reply) this.#fail(id, reply.failure);
      else this.#send(`"id":${id},"result":${reply.json}`);
    });
  }
}
