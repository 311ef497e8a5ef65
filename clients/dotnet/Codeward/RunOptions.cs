using System.Text;
using System.Text.Json.Serialization;

namespace Codeward;

/// <summary>What a run brings beside its code. What is left null comes from its session, or else its runner.</summary>
public sealed record RunOptions
{
    internal static readonly RunOptions None = new();

    /// <summary>What the code may call.</summary>
    public IReadOnlyList<Tool>? Tools { get; init; }

    /// <summary>Asked when approval is needed. Without it, or if it throws, the answer is no.</summary>
    public Func<ApprovalRequest, CancellationToken, Task<Approval>>? Approve { get; init; }

    /// <summary>Given what the code prints, in order, as it prints. If it throws, the run is cancelled.</summary>
    public Func<Output, Task>? OnOutput { get; init; }

    /// <summary>
    /// Makes a question end the request as <see cref="Status.Paused"/>, in place of asking <see cref="Approve"/>.
    /// </summary>
    public bool? Pause { get; init; }

    /// <summary>A shorter time limit than the configured one.</summary>
    public TimeSpan? Timeout { get; init; }

    /// <summary>Shown to the policies, and recorded in the audit log.</summary>
    public IReadOnlyDictionary<string, string>? Labels { get; init; }

    /// <summary>A W3C <c>traceparent</c> for the run's spans. By default it is that of the current activity.</summary>
    public string? TraceParent { get; init; }

    /// <summary>Saves new and changed files there, whatever their size, in place of returning their data.</summary>
    public string? OutputFolder { get; init; }

    /// <summary>In a session, makes this call the last.</summary>
    public bool EndSession { get; init; }

    /// <summary>One of the configuration's profiles.</summary>
    public string? Profile { get; init; }

    /// <summary>Files that are in the working directory when the code starts.</summary>
    public IReadOnlyList<InputFile>? Files { get; init; }

    /// <summary>
    /// An object or dictionary whose members become the code's variables, such as <c>new { year = 2026 }</c>.
    /// </summary>
    public object? Inputs { get; init; }

    /// <summary>Host files and folders for this run or session alone, beside the configured ones.</summary>
    public IReadOnlyList<Mount>? Mounts { get; init; }

    /// <summary>These options within a session, which already has its own profile, files, inputs and mounts.</summary>
    internal RunOptions Within(RunOptions session) => this with
    {
        Tools = Tools ?? session.Tools,
        Approve = Approve ?? session.Approve,
        OnOutput = OnOutput ?? session.OnOutput,
        Pause = Pause ?? session.Pause,
        Timeout = Timeout ?? session.Timeout,
        Labels = Labels ?? session.Labels,
        TraceParent = TraceParent ?? session.TraceParent,
        OutputFolder = OutputFolder ?? session.OutputFolder,
    };
}

/// <summary>A file for the code's working directory.</summary>
public sealed class InputFile
{
    private InputFile(string path, ReadOnlyMemory<byte> data, string? host) => (Path, Data, Host) = (path, data, host);

    /// <summary>Its path within the working directory.</summary>
    public string Path { get; }

    internal ReadOnlyMemory<byte> Data { get; }

    internal string? Host { get; }

    /// <summary>A file with this content.</summary>
    public static InputFile FromBytes(string path, ReadOnlyMemory<byte> data) => new(path, data, null);

    /// <summary>A file with this text, in UTF-8.</summary>
    public static InputFile FromText(string path, string text) => new(path, Encoding.UTF8.GetBytes(text), null);

    /// <summary>A copy of a file of the host, of any size.</summary>
    public static InputFile FromHost(string path, string host) => new(path, default, System.IO.Path.GetFullPath(host));
}

/// <summary>What code may do in a mount.</summary>
[JsonConverter(typeof(JsonStringEnumConverter<MountAccess>))]
public enum MountAccess
{
    /// <summary>It may only read.</summary>
    [JsonStringEnumMemberName("read-only")]
    ReadOnly,

    /// <summary>It may change the host's files.</summary>
    [JsonStringEnumMemberName("read-write")]
    ReadWrite,

    /// <summary>It changes a copy, and its changes come back as files.</summary>
    [JsonStringEnumMemberName("overlay")]
    Overlay,
}

/// <summary>A host file or folder that code finds at <c>Path</c>.</summary>
public sealed record Mount(
    [property: JsonPropertyName("host")] string Host,
    [property: JsonPropertyName("path")] string Path,
    [property: JsonPropertyName("access")] MountAccess Access = MountAccess.ReadOnly,
    [property: JsonPropertyName("write_limit_bytes")] long? WriteLimitBytes = null);
