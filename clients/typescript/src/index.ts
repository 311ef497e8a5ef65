/// <reference lib="esnext.disposable" preserve="true" />

export {
  showQuestion,
  type Answer,
  type Approval,
  type ApprovalRequest,
  type Approve,
  type Question,
} from "./approvals.js";
export {
  Busy,
  CodewardError,
  InvalidRequest,
  NotPaused,
  RunnerDied,
  StartError,
  ToolError,
  Unavailable,
  UnknownSession,
} from "./errors.js";
export type { CheckOptions, DescribeOptions, ResumeOptions, RunOptions } from "./executor.js";
export type { Given, InputFile, Mount } from "./given.js";
export type { OnOutput } from "./host.js";
export type { Value } from "./json.js";
export type { Logger } from "./log.js";
export type {
  CodeError,
  Description,
  Finding,
  Outcome,
  OutputFile,
  Saved,
  Status,
  ToolDescription,
  Verdict,
} from "./outcome.js";
export { Runner, type RunnerOptions, type SessionOptions } from "./runner.js";
export type { JsonSchema, StandardSchema } from "./schema.js";
export type { Session } from "./session.js";
export { tool, type Call, type Tool, type ToolDefinition, type Tools } from "./tools.js";
