import { format } from "node:util";

/** Takes the runner's log, and the errors of tools and callbacks. */
export interface Logger {
  warn(message: string, error?: unknown): void;
}

/** The text with control characters escaped, so that nothing in it can hide in a terminal. */
export function printable(text: string): string {
  return text.replace(
    /(?![\n\t])[\p{C}\p{Zl}\p{Zp}]/gu,
    (character) => `\\u{${(character.codePointAt(0) ?? 0).toString(16)}}`,
  );
}

const STANDARD_ERROR: Logger = {
  warn(...words) {
    console.warn(printable(format("codeward: %s", ...words)));
  },
};

/** A logger that never throws, since a call must be answered even if logging fails. */
export function guarded(logger: Logger = STANDARD_ERROR): Logger {
  return {
    warn(...words) {
      try {
        logger.warn(...words);
      } catch {
        // There is nowhere left to report it.
      }
    },
  };
}
