namespace Codeward.AgentFramework;

/// <summary>When the framework asks a person before <c>execute_code</c> runs.</summary>
public enum LocalCodeActApprovalMode
{
    /// <summary>Before every run.</summary>
    AlwaysRequire,

    /// <summary>Only if one of the tools requires approval.</summary>
    NeverRequire,
}

/// <summary>LocalCodeAct's options, under its names, and two of codeward's own.</summary>
public sealed partial class LocalCodeActProviderOptions
{
    /// <summary>
    /// The binary, further settings, the log, and who answers questions that the framework cannot ask.
    /// </summary>
    public RunnerOptions? Runner { get; set; }

    /// <summary>
    /// Makes a run that does not end well throw, as in LocalCodeAct. The model then does not learn why.
    /// </summary>
    public bool ThrowOnFailure { get; set; }

    /// <summary>When the framework asks a person.</summary>
    public LocalCodeActApprovalMode ApprovalMode { get; set; } = LocalCodeActApprovalMode.NeverRequire;

    /// <summary>Limits on each run.</summary>
    public ProcessExecutionLimits? ExecutionLimits { get; set; }

    /// <summary>All that code can see of the host's files.</summary>
    public IEnumerable<FileMount>? FileMounts { get; set; }

    /// <summary>The code's variables. It never sees the host's.</summary>
    public IReadOnlyDictionary<string, string>? Environment { get; set; }

    /// <summary>
    /// A host folder in which code starts. Unless it is in a mount, it is mounted read-write at <c>/workspace</c>.
    /// </summary>
    public string? WorkingDirectory { get; set; }

    /// <summary>
    /// Turns off the <c>imports</c>, <c>environ</c> and <c>reflection</c> policies. The confinement stays.
    /// </summary>
    public bool ValidationDisabled { get; set; }

    /// <summary>The only modules that code may import.</summary>
    public IEnumerable<string>? AllowedImports { get; set; }

    /// <summary>Modules to refuse, beside those that are refused by default.</summary>
    public IEnumerable<string>? BlockedImports { get; set; }

    /// <summary>The only builtins that code may use.</summary>
    public IEnumerable<string>? AllowedBuiltins { get; set; }

    /// <summary>Builtins to refuse, beside those that are refused by default.</summary>
    public IEnumerable<string>? BlockedBuiltins { get; set; }

    /// <summary>Must be null. The <c>preload</c> setting imports modules ahead of all runs.</summary>
    public string? RunnerScriptPath { get; set; }

    /// <summary>Must be null. Rules of your own are a policy.</summary>
    public string? ValidatorScriptPath { get; set; }
}

/// <summary>LocalCodeAct's limits, with its defaults.</summary>
public sealed class ProcessExecutionLimits
{
    private const int MiB = 1 << 20;

    /// <summary>Wall time, tools included.</summary>
    public int TimeoutSeconds { get; set; } = 30;

    /// <summary>Has no effect, since each policy has a fixed time limit.</summary>
    public int ValidationTimeoutSeconds { get; set; } = 10;

    /// <summary>The middle of longer output is cut.</summary>
    public int MaxStdoutBytes { get; set; } = 10 * MiB;

    /// <summary>The same for standard error.</summary>
    public int MaxStderrBytes { get; set; } = 10 * MiB;

    /// <summary>The result, and the arguments or answer of one tool call, as JSON.</summary>
    public int MaxResultBytes { get; set; } = 10 * MiB;

    /// <summary>A larger file is named to the model, without its content.</summary>
    public int MaxCapturedFileBytes { get; set; } = MiB;

    /// <summary>The content returned for all files of a run.</summary>
    public int MaxTotalCapturedFileBytes { get; set; } = 10 * MiB;
}

/// <summary>
/// A policy refused the code. Thrown only under <see cref="LocalCodeActProviderOptions.ThrowOnFailure"/>.
/// </summary>
public sealed class CodeValidationException(string message) : Exception(message);
