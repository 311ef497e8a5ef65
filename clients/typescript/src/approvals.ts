import { stringify, type Value } from "./json.js";
import { printable } from "./log.js";

/** A question for a person: about the whole run or, if `tool` is set, about one call. */
export interface ApprovalRequest {
  readonly reason: string;
  /** In a session, this also holds the earlier calls' code that nobody has approved. */
  readonly code: string;
  readonly tool?: string;
  readonly arguments?: Record<string, Value>;
  /** The rules that ask; none if only a tool's `requiresApproval` does. */
  readonly rules: readonly { readonly policy: string; readonly rule: string }[];
}

/** What a paused run waits for. */
export interface Question extends ApprovalRequest {
  readonly id: string;
  /** Only a reviewer can approve it. The caller can still refuse it. */
  readonly needsReviewer: boolean;
}

/** A decision, with who made it and why. */
export interface Approval {
  readonly approved: boolean;
  readonly approver?: string | undefined;
  readonly reason?: string | undefined;
}

/** The answer to the question with this `id`. */
export interface Answer extends Approval {
  readonly id: string;
}

/** Decides a request. `signal` aborts when the question has expired, or its run has ended. */
export type Approve = (
  request: ApprovalRequest,
  options: { readonly signal: AbortSignal },
) => boolean | Approval | PromiseLike<boolean | Approval>;

/** A question as text that is safe for a terminal. */
export function showQuestion(question: ApprovalRequest): string {
  const { code, tool, reason } = question;
  const subject = tool === undefined ? code : `${tool}(${stringify(question.arguments)})`;
  return printable(`${subject}\n${reason}`);
}

/** A decision as the runner takes it. Only `true` is a yes: the text "no" is truthy too. */
export function approvalOf(decision: unknown): Approval {
  const given = typeof decision === "object" ? decision : { approved: decision };
  const { approved, approver, reason } = (given ?? {}) as Partial<Approval>;
  return { approved: approved === true, approver, reason };
}
