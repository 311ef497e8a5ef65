// What a yes in the SDK's own approval flow covers.

import type { ApprovalRequest } from "../approvals.js";
import type { Execution } from "./nested.js";

// The built-in questions about a whole run, which ask no more than "may this code run?".
const RULES_SHOWN = ["tools-need-approval", "run-needs-approval"];

/**
 * The yes that was given to this tool call, if any. That the tool is being executed proves
 * nothing, since an agent's `toolApproval` can overrule its `needsApproval`.
 */
export function approvalFor({
  toolCallId,
  messages,
}: Execution): { reason?: string | undefined } | undefined {
  const last = messages.at(-1);
  if (last?.role !== "tool") return undefined;
  const request = messages
    .filter((message) => message.role === "assistant")
    .flatMap(({ content }) => (typeof content === "string" ? [] : content))
    .filter((part) => part.type === "tool-approval-request")
    .findLast((part) => part.toolCallId === toolCallId);
  const response = last.content
    .filter((part) => part.type === "tool-approval-response")
    .find((part) => part.approvalId === request?.approvalId);
  // With a result beside it, the yes was for an earlier call that had the same id.
  const isSpent = last.content.some(
    (part) => part.type === "tool-result" && part.toolCallId === toolCallId,
  );
  return response?.approved && !isSpent ? response : undefined;
}

/** Whether a person who was shown only `code` has thereby answered all of `request`. */
export function asksOnlyAbout(code: string, request: ApprovalRequest): boolean {
  return (
    request.tool === undefined &&
    isWithin(request.code, code) &&
    request.rules.length > 0 &&
    request.rules.every(({ policy, rule }) => policy === "approval" && RULES_SHOWN.includes(rule))
  );
}

/**
 * The runner asks about the text that it will run: without Markdown fences and a common indent,
 * but with helper modules and a session's earlier code. Only what is added matters.
 */
function isWithin(asked: string, shown: string): boolean {
  const linesOf = (code: string) => code.split(/[\r\n]/).map((line) => line.trim());
  const lines = linesOf(shown);
  let next = 0;
  return linesOf(asked).every((line) => !line || (next = lines.indexOf(line, next) + 1) > 0);
}
