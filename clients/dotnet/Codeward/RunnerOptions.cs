namespace Codeward;

/// <summary>How to start a runner, and defaults for its runs.</summary>
public sealed record RunnerOptions
{
    /// <summary>
    /// The <c>codeward</c> program. By default it is <c>$CODEWARD_BIN</c>, the one beside the application, or the
    /// one on <c>PATH</c>.
    /// </summary>
    public string? Binary { get; init; }

    /// <summary>
    /// The interpreter. By default it is the configured one, <c>$CODEWARD_PYTHON</c> or <c>python3</c>.
    /// </summary>
    public string? Python { get; init; }

    /// <summary>A configuration file. By default it is <c>$CODEWARD_CONFIG</c>, if that is set.</summary>
    public string? ConfigFile { get; init; }

    /// <summary>
    /// In place of a file, an object or dictionary with its keys, such as
    /// <c>new { limits = new { timeout_seconds = 10 } }</c>.
    /// </summary>
    public object? Settings { get; init; }

    /// <summary>For runs that bring no <see cref="RunOptions.Tools"/>.</summary>
    public IReadOnlyList<Tool>? Tools { get; init; }

    /// <summary>For runs that bring no <see cref="RunOptions.Approve"/>.</summary>
    public Func<ApprovalRequest, CancellationToken, Task<Approval>>? Approve { get; init; }

    /// <summary>For runs that bring no <see cref="RunOptions.OnOutput"/>.</summary>
    public Func<Output, Task>? OnOutput { get; init; }

    /// <summary>Lets code, and so the model, read the message of any exception that a tool throws.</summary>
    public bool IncludeDetailedErrors { get; init; }

    /// <summary>
    /// Gets the runner's warnings, and the exceptions of tools and callbacks. By default they go to standard error.
    /// </summary>
    public Action<string, Exception?>? Log { get; init; }

    /// <summary>How long the runner may take to start, which includes its <c>preload</c> and its MCP servers.</summary>
    public TimeSpan StartTimeout { get; init; } = TimeSpan.FromMinutes(2);

    internal void Report(string message, Exception? error = null)
    {
        try
        {
            if (Log is null)
            {
                Console.Error.WriteLine(
                    Terminal.Escape($"codeward: {message} {error}".ReplaceLineEndings("\n").TrimEnd()));
            }

            Log?.Invoke(message, error);
        }
        catch (Exception)
        {
            // There is nowhere left to report it, and a call must still be answered.
        }
    }
}
