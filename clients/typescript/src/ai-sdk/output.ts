// An outcome as the SDK stores it, and as the model sees it.

import * as sdk from "ai";
import type { Question } from "../approvals.js";
import { base64 } from "../json.js";
import type { Outcome, OutputFile, Status } from "../outcome.js";

/** A question of a paused run. In `arguments`, an integer too large for a `number` is text. */
export interface PausedQuestion extends Question {
  readonly paused: string;
}

/** What `execute_code` gives. It is plain JSON, so that the SDK can store and stream it. */
export interface CodeOutput {
  readonly status: Status;
  readonly text: string;
  /** With `data` in base64. */
  readonly files: readonly (Omit<OutputFile, "data"> & { readonly data?: string })[];
  /** If the run is paused, the next question. */
  readonly question?: PausedQuestion;
}

type ModelOutput = sdk.ToolResultPart["output"];

// What every provider that takes images accepts.
const IMAGE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
// Version 7, which has this export, warns of the only form of an image that version 6 takes.
const TAKES_FILES = "uploadFile" in sdk;

export function codeOutputOf({ status, text, files, paused, pending }: Outcome): CodeOutput {
  const stored = files.map(({ data, ...file }) => (data ? { ...file, data: base64(data) } : file));
  if (paused === undefined) return { status, text, files: stored };
  const question = JSON.stringify({ paused, ...pending[0] }, (_, value: unknown) =>
    typeof value === "bigint" ? value.toString() : value,
  );
  return { status, text, files: stored, question: JSON.parse(question) as PausedQuestion };
}

export function toModelOutput({ output }: { output: CodeOutput }): ModelOutput {
  const { status, text, files, question } = output;
  if (question) return { type: "json", value: output as unknown as sdk.JSONValue };
  const images = files.flatMap(({ mediaType, data }) => {
    if (!data || !IMAGE_TYPES.includes(mediaType)) return [];
    return TAKES_FILES
      ? { type: "file" as const, mediaType, data: { type: "data" as const, data } }
      : { type: "image-data" as const, mediaType, data };
  });
  if (images.length > 0) return { type: "content", value: [{ type: "text", text }, ...images] };
  return { type: status === "ok" ? "text" : "error-text", value: text };
}
