using System.Text.Json;
using Codeward.Tools;

namespace Codeward;

/// <summary>How a run, a check or a tool call ended.</summary>
public enum Status
{
    /// <summary>It ended well.</summary>
    Ok,

    /// <summary>It failed.</summary>
    Error,

    /// <summary>A policy refused it.</summary>
    Denied,

    /// <summary>It needed an approval, and got none.</summary>
    NotApproved,

    /// <summary>It ran out of time.</summary>
    Timeout,

    /// <summary>It passed another limit.</summary>
    LimitExceeded,

    /// <summary>It was stopped.</summary>
    Cancelled,

    /// <summary>It waits for <see cref="Runner.ResumeAsync"/>.</summary>
    Paused,
}

/// <summary>Why code did not end well.</summary>
public sealed record CodeError(string Type, string Message, int? Line = null, string Traceback = "");

/// <summary>One objection of one policy. <c>Enforced</c> is false for a policy in monitor mode.</summary>
public sealed record Finding(
    string Policy, string Rule, string Message, string Help, int Line, int Column, bool Enforced);

/// <summary>
/// A file that the code made or changed. It has <c>Data</c>, or the <c>Host</c> path where it was saved, or the
/// reason it was <c>Omitted</c>.
/// </summary>
public sealed record OutputFile(string Path, string MediaType, long Size, byte[]? Data, string? Host, string? Omitted);

/// <summary>A call that the code made, and how it ended.</summary>
public sealed record ToolCall(string Name, Status Status);

/// <summary>Text that the code has just printed. <c>Stream</c> is "stdout" or "stderr".</summary>
public sealed record Output(string Stream, string Text);

/// <summary>
/// What a model needs to know to call <c>execute_code</c>. <c>FindTools</c> describes a second tool, if not every
/// stub had room.
/// </summary>
public sealed record ToolDescription(
    string Description, string? Instructions, JsonElement InputSchema, ToolDescription? FindTools);

/// <summary>A saved session, and the variables that could not be saved with it.</summary>
public sealed record SavedSession(string Snapshot, IReadOnlyList<string> LeftOut);

/// <summary>Whether code would be allowed to run: ok, denied, or an error if it is sure to fail.</summary>
public class Verdict
{
    // A view of the reply, so that a run pays only for the parts that are read.
    internal Verdict(JsonElement json)
    {
        Json = json;
        Status = Read<Status>("status");
    }

    /// <summary>The reply as the runner sent it.</summary>
    public JsonElement Json { get; }

    /// <summary>How it ended.</summary>
    public Status Status { get; }

    /// <summary>Whether the status is <see cref="Status.Ok"/>.</summary>
    public bool Ok => Status == Status.Ok;

    /// <summary>What the policies found.</summary>
    public IReadOnlyList<Finding> Findings => field ??= List<Finding>("findings");

    /// <summary>The exception, or the runner's reason for ending the run.</summary>
    public CodeError? Error => Read<CodeError>("error");

    private protected T? Read<T>(string key) =>
        Json.TryGetProperty(key, out var value) ? value.Deserialize<T>(Values.Wire) : default;

    private protected T[] List<T>(string key) =>
        Json.TryGetProperty(key, out var list) && list.GetArrayLength() > 0 ? list.Deserialize<T[]>(Values.Wire)! : [];
}

/// <summary>Everything that one run did, whatever its status.</summary>
public sealed class Outcome : Verdict
{
    internal Outcome(JsonElement json)
        : base(json)
    {
    }

    /// <summary>The run's id, as in the audit log. Null if the runner began no run.</summary>
    public string? Id => Read<string>("id");

    /// <summary>All that a model should read of the run. Send it as the tool's result.</summary>
    public string Text => field ??= Read<string>("text") ?? "";

    /// <summary>The last expression, or else the variable <c>result</c>, or else null.</summary>
    public JsonElement? Result => Json.TryGetProperty("result", out var result) ? result : null;

    /// <summary>What was printed.</summary>
    public string Stdout => field ??= Read<string>("stdout") ?? "";

    /// <summary>What was printed to standard error.</summary>
    public string Stderr => field ??= Read<string>("stderr") ?? "";

    /// <summary>Whether <see cref="Stdout"/> was cut at its limit.</summary>
    public bool StdoutTruncated => Read<bool>("stdout_truncated");

    /// <summary>Whether <see cref="Stderr"/> was cut at its limit.</summary>
    public bool StderrTruncated => Read<bool>("stderr_truncated");

    /// <summary>New and changed files.</summary>
    public IReadOnlyList<OutputFile> Files => field ??= List<OutputFile>("files");

    /// <summary>Every tool call, in the order made.</summary>
    public IReadOnlyList<ToolCall> ToolCalls => field ??= List<ToolCall>("tool_calls");

    /// <summary>Whether this call ended its session, and with it the variables and files.</summary>
    public bool SessionLost => Read<bool>("session_lost");

    /// <summary>On the first call after a session was restored, what it no longer has.</summary>
    public IReadOnlyList<string> LeftOut => List<string>("left_out");

    /// <summary>The id to resume, if the run is paused.</summary>
    public string? Paused => Read<string>("paused");

    /// <summary>The questions that a paused run waits on.</summary>
    public IReadOnlyList<Question> Pending => field ??= List<Question>("pending");

    /// <summary>The result, converted as a tool's argument would be.</summary>
    /// <exception cref="InvalidOperationException">The run did not end well.</exception>
    /// <exception cref="JsonException">The result is no <typeparamref name="T"/>.</exception>
    public T? ResultAs<T>() => Ok
        ? (Result ?? Values.Null).Deserialize<T>(Values.Typed)
        : throw new InvalidOperationException(
            $"The run has no result, as its status is {Status}: {Error?.Message ?? Text}");

    /// <summary>The same as <see cref="Text"/>.</summary>
    public override string ToString() => Text;
}
