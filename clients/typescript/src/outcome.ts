// What the runner reports.

import type { Question } from "./approvals.js";
import type { Value } from "./json.js";

export type Status =
  | "ok"
  | "error"
  | "denied"
  | "not_approved"
  | "timeout"
  | "limit_exceeded"
  | "cancelled"
  | "paused";

/** Why code did not end well. */
export interface CodeError {
  readonly type: string;
  readonly message: string;
  readonly line?: number | null;
  readonly traceback?: string;
}

/** One objection of one policy. `enforced` is false for a policy in monitor mode. */
export interface Finding {
  readonly policy: string;
  readonly rule: string;
  readonly message: string;
  readonly help: string;
  readonly line: number;
  readonly column: number;
  readonly enforced: boolean;
}

/** A file that the code made or changed. It has one of `data`, `host` and `omitted`. */
export interface OutputFile {
  readonly path: string;
  readonly mediaType: string;
  readonly size: number;
  readonly data?: Uint8Array;
  /** Where it was saved. */
  readonly host?: string;
  /** Why its content was left out. */
  readonly omitted?: string;
}

/** Whether code would be allowed to run: `ok`, `denied`, or `error` if it is sure to fail. */
export interface Verdict {
  readonly status: Status;
  readonly ok: boolean;
  readonly findings: readonly Finding[];
  readonly error: CodeError | undefined;
}

/** Everything that one run did, whatever its status. */
export interface Outcome extends Verdict {
  /** As in the audit log. There is none if the runner began no run. */
  readonly id: string | undefined;
  /** All that a model should read, within `limits.text_chars`. */
  readonly text: string;
  /** The last expression, or else the variable `result`, or else `null`. */
  readonly result: Value;
  readonly stdout: string;
  readonly stderr: string;
  readonly stdoutTruncated: boolean;
  readonly stderrTruncated: boolean;
  readonly files: readonly OutputFile[];
  /** In the order made. */
  readonly toolCalls: readonly { readonly name: string; readonly status: Status }[];
  /** Whether this call ended its session, and with it the variables and files. */
  readonly sessionLost: boolean;
  /** On the first call of a restored session, what it no longer has. */
  readonly leftOut: readonly string[];
  /** If the status is `paused`, the id to give `resume`. */
  readonly paused: string | undefined;
  /** The questions that a paused run waits for. */
  readonly pending: readonly Question[];
}

/** What a model needs to know to call a tool. */
export interface ToolDescription {
  readonly description: string;
  readonly inputSchema: Record<string, unknown>;
}

/** What a model needs to know to call `execute_code`. */
export interface Description extends ToolDescription {
  readonly instructions: string;
  /** A second tool, if not every stub had room. */
  readonly findTools: ToolDescription | undefined;
}

/** A saved session. */
export interface Saved {
  readonly snapshot: string;
  /** The variables that could not be kept. */
  readonly leftOut: readonly string[];
}

interface WireFile extends Omit<OutputFile, "mediaType" | "data"> {
  media_type: string;
  data?: string;
}

interface WireQuestion extends Omit<Question, "needsReviewer"> {
  needs_reviewer?: boolean;
}

export interface WireOutcome extends Partial<Omit<Outcome, "files" | "pending">> {
  status: Status;
  stdout_truncated?: boolean;
  stderr_truncated?: boolean;
  files?: WireFile[];
  tool_calls?: Outcome["toolCalls"];
  session_lost?: boolean;
  left_out?: string[];
  pending?: WireQuestion[];
}

interface WireTool {
  description: string;
  input_schema: Record<string, unknown>;
}

export interface WireDescription extends WireTool {
  instructions: string;
  find_tools?: WireTool;
}

export function verdictOf({ status, findings = [], error }: WireOutcome): Verdict {
  return { status, ok: status === "ok", findings, error };
}

export function outcomeOf(wire: WireOutcome): Outcome {
  return {
    id: wire.id,
    status: wire.status,
    ok: wire.status === "ok",
    text: wire.text ?? "",
    result: wire.result ?? null,
    stdout: wire.stdout ?? "",
    stderr: wire.stderr ?? "",
    stdoutTruncated: wire.stdout_truncated ?? false,
    stderrTruncated: wire.stderr_truncated ?? false,
    error: wire.error,
    findings: wire.findings ?? [],
    files: wire.files?.map(fileOf) ?? [],
    toolCalls: wire.tool_calls ?? [],
    sessionLost: wire.session_lost ?? false,
    leftOut: wire.left_out ?? [],
    paused: wire.paused,
    pending: wire.pending?.map(questionOf) ?? [],
  };
}

function questionOf({ needs_reviewer: needsReviewer = false, ...rest }: WireQuestion): Question {
  return { ...rest, needsReviewer };
}

function fileOf({ media_type: mediaType, data, ...rest }: WireFile): OutputFile {
  return { ...rest, mediaType, ...(data !== undefined && { data: Buffer.from(data, "base64") }) };
}

export function descriptionOf(wire: WireDescription): Description {
  const toolOf = (tool: WireTool) => ({
    description: tool.description,
    inputSchema: tool.input_schema,
  });
  const findTools = wire.find_tools && toolOf(wire.find_tools);
  return { ...toolOf(wire), instructions: wire.instructions, findTools };
}
