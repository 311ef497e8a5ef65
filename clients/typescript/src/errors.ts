/** The runner could not answer. Code that fails or is denied throws nothing: that is an outcome. */
export class CodewardError extends Error {
  override name = "CodewardError";
}

/** The runner is not installed, or refused its configuration. */
export class StartError extends CodewardError {
  override name = "StartError";
}

/** The runner ended during a request, which may have had effects. The next one restarts it. */
export class RunnerDied extends CodewardError {
  override name = "RunnerDied";
}

/** The request cannot be served as it stands, as when a file's path climbs out. */
export class InvalidRequest extends CodewardError {
  override name = "InvalidRequest";
}

/** The session or snapshot was closed, expired, or was lost with its worker or its runner. */
export class UnknownSession extends CodewardError {
  override name = "UnknownSession";
}

/** No run waits under that id: it is unknown, expired, finished, or being resumed elsewhere. */
export class NotPaused extends CodewardError {
  override name = "NotPaused";
}

/** Too many runs are queued, or too many sessions are open. */
export class Busy extends CodewardError {
  override name = "Busy";
}

/** The runner is shutting down, has no worker, or cannot write its audit log. */
export class Unavailable extends CodewardError {
  override name = "Unavailable";
}

/**
 * Throw this in a tool to fail the call with a message that the code and the model may read.
 * Of any other error they learn only the name of its class.
 */
export class ToolError extends Error {
  override name = "ToolError";
}

/** The runner has not kept the tools that a request names, and has done nothing. */
export class UnknownToolset extends CodewardError {}

/** The runner had ended before the request was written, so sending it again repeats nothing. */
export class Undelivered extends RunnerDied {}

const BY_CODE: Record<number, typeof CodewardError> = {
  [-32700]: InvalidRequest,
  [-32600]: InvalidRequest,
  [-32602]: InvalidRequest,
  [-32001]: UnknownSession,
  [-32002]: Busy,
  [-32003]: Unavailable,
  [-32004]: UnknownToolset,
  [-32005]: NotPaused,
};

/** A JSON-RPC error, as its class. */
export function errorOf({ code, message }: { code: number; message: string }): CodewardError {
  return new (BY_CODE[code] ?? CodewardError)(message);
}

/** Throws for a key that is not known: a misspelt option must not be passed over in silence. */
export function expectKeys(given: object, known: readonly string[], what: string): void {
  for (const key in given) {
    if (!known.includes(key)) {
      throw new TypeError(`${what} has no option "${key}"; it has ${known.join(", ")}`);
    }
  }
}
