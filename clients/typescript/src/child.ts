import type { ChildProcessWithoutNullStreams } from "node:child_process";
import { Socket } from "node:net";
import type { Readable } from "node:stream";
import { RunnerDied, StartError, type CodewardError } from "./errors.js";
import { INHERITED_CONFIG, spawnRunner, type Launch } from "./launch.js";
import type { Logger } from "./log.js";

// Starting may compile policies, import packages and wait for configured tools.
const START_SECONDS = 300;
const EXIT_MILLISECONDS = 5000;
const DRAIN_MILLISECONDS = 1000;
const LAST_WORDS = 40;

/** A `codeward serve` process, as lines in and lines out. */
export class Child {
  /** Why it ended, once it has and all its output is read. */
  readonly ended: Promise<CodewardError>;
  readonly #process: ChildProcessWithoutNullStreams;
  readonly #lastWords: string[] = [];
  readonly #startLimit: NodeJS.Timeout;
  #hasStarted = false;
  #complaint: string | undefined;
  #deadline: NodeJS.Timeout | undefined;

  constructor(launch: Launch, logger: Logger, onLines: (lines: string[]) => void) {
    const child = (this.#process = spawnRunner(launch));
    const giveUp = () => this.kill(`it did not answer within ${START_SECONDS} seconds`);
    this.#startLimit = setTimeout(giveUp, START_SECONDS * 1000).unref();
    this.ended = new Promise((resolve) => {
      child.on("error", (cause) => {
        if (child.pid === undefined) resolve(cannotStart(cause));
      });
      child.once("close", (status, signal) => {
        clearTimeout(this.#startLimit);
        clearTimeout(this.#deadline);
        resolve(this.#cause(status, signal));
      });
    });
    if (child.pid === undefined) return;
    child.once("exit", () => {
      // A program that it started may hold its output open.
      this.#within(DRAIN_MILLISECONDS, () => child.stdio.forEach((pipe) => pipe?.destroy()));
    });
    for (const pipe of child.stdio) pipe?.on("error", () => this.end());
    child.stdout.once("end", () => this.end());
    readLines(child.stdout, onLines);
    readLines(child.stderr, (lines) => lines.forEach((line) => this.#hear(line, logger)));
    // An idle runner does not keep the program alive. It ends when its input does.
    child.unref();
    for (const pipe of child.stdio) hold(pipe, false);
  }

  get pid(): number | undefined {
    return this.isListening ? this.#process.pid : undefined;
  }

  /** Whether it has answered, and so accepted its configuration. */
  get hasStarted(): boolean {
    return this.#hasStarted;
  }

  markStarted(): void {
    this.#hasStarted = true;
    clearTimeout(this.#startLimit);
  }

  get isListening(): boolean {
    return this.#process.pid !== undefined && this.#process.stdin.writable;
  }

  /** Writes a line; false if the process is known not to have got it. */
  send(line: string): boolean {
    if (!this.isListening) return false;
    const { stdin } = this.#process;
    stdin.write(line);
    return stdin.writable;
  }

  /** Whether the program must stay alive to hear from it. */
  keepAlive(isAwaited: boolean): void {
    hold(this.#process.stdout, isAwaited);
  }

  /** Asks it to end by closing its input, and kills it if that takes too long. */
  end(): void {
    if (this.#deadline || this.#process.pid === undefined) return;
    this.#process.stdin.end();
    this.#within(EXIT_MILLISECONDS, () => this.kill("it did not end when asked"));
  }

  /** Ends it now, and its workers with it. */
  kill(complaint: string): void {
    if (this.#process.pid === undefined) return;
    this.#complaint ??= complaint;
    this.#process.ref();
    this.#process.stdin.destroy();
    this.#process.kill("SIGKILL");
  }

  #within(milliseconds: number, act: () => void): void {
    clearTimeout(this.#deadline);
    this.#deadline = setTimeout(act, milliseconds);
  }

  #hear(line: string, logger: Logger): void {
    const level = /"level":"(\w+)"/.exec(line)?.[1];
    if (level) logger.warn(line);
    if (level && level !== "ERROR") return;
    if (this.#lastWords.push(line) > LAST_WORDS) this.#lastWords.shift();
  }

  #cause(status: number | null, signal: string | null): CodewardError {
    const how = signal ? `was killed by signal ${signal}` : `exited with status ${status ?? "?"}`;
    const ending = `the runner ${this.#complaint ? `was stopped, as ${this.#complaint}` : how}`;
    const words = this.#lastWords.join("\n").trim();
    if (this.#hasStarted) return new RunnerDied(`${ending}\n${words}`.trim());
    return new StartError(words.replaceAll(INHERITED_CONFIG, "<config>") || ending);
  }
}

export function cannotStart(cause: unknown): StartError {
  const { message, code } = cause as NodeJS.ErrnoException;
  const advice = code === "ENOENT" ? "; put codeward on PATH, or set CODEWARD_BIN" : "";
  return new StartError(`cannot start the runner: ${message}${advice}`, { cause });
}

/** Sets whether a pipe keeps the program alive. */
function hold(pipe: unknown, isHeld: boolean): void {
  if (pipe instanceof Socket) pipe[isHeld ? "ref" : "unref"]();
}

/** Passes on the lines that each chunk completes, searching each character once. */
function readLines(stream: Readable, onLines: (lines: string[]) => void): void {
  let unfinished = "";
  stream.setEncoding("utf8").on("data", (chunk: string) => {
    const lines = chunk.split("\n");
    lines[0] = unfinished + (lines[0] ?? "");
    unfinished = lines.pop() ?? "";
    if (lines.length > 0) onLines(lines);
  });
}
