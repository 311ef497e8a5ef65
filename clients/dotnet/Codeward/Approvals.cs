using System.Text.Json;

namespace Codeward;

/// <summary>One rule of one policy.</summary>
public sealed record PolicyRule(string Policy, string Rule);

/// <summary>
/// A question for a person: about the whole run, or, if <c>Tool</c> is set, about one call. <c>Rules</c> are those
/// that ask, and none if only a tool's <see cref="Tool.RequiresApproval"/> does.
/// </summary>
public record ApprovalRequest(
    string Reason, string Code, IReadOnlyList<PolicyRule> Rules, string? Tool, JsonElement? Arguments)
{
    /// <summary>The question, with control characters escaped so that code cannot hide in a terminal.</summary>
    public sealed override string ToString() =>
        Terminal.Escape($"{(Tool is null ? Code : $"{Tool}({Arguments})")}\n{Reason}");
}

/// <summary>A person's decision, with who made it and why, for the audit log.</summary>
public readonly record struct Approval(bool Approved, string? Approver = null, string? Reason = null)
{
    /// <summary>A plain yes or no.</summary>
    public static implicit operator Approval(bool approved) => new(approved);
}

/// <summary>A question that a paused run waits on: an <see cref="ApprovalRequest"/> with an id.</summary>
public sealed record Question(
    string Id, string Reason, string Code, IReadOnlyList<PolicyRule> Rules, string? Tool, JsonElement? Arguments)
    : ApprovalRequest(Reason, Code, Rules, Tool, Arguments)
{
    /// <summary>Whether only a reviewer can approve it. The caller may still refuse it.</summary>
    public bool NeedsReviewer { get; init; }
}

/// <summary>The answer to the <see cref="Question"/> with this <c>Id</c>.</summary>
public sealed record Answer(string Id, bool Approved, string? Approver = null, string? Reason = null);
