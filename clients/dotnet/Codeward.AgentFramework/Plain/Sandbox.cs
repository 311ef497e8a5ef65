using System.Collections.Concurrent;

namespace Codeward.AgentFramework;

/// <summary>The runner and the mounts behind <c>execute_code</c>.</summary>
internal sealed class Sandbox : IDisposable, IAsyncDisposable
{
    private static readonly Approval NobodyToAsk =
        new(false, Reason: "the application has no Approve callback through which to ask");

    // These ask only "may this code run?", which is just what the framework asks. It shows no reason.
    private static readonly PolicyRule[] AskedByTheFramework =
        [new("approval", "run-needs-approval"), new("approval", "tools-need-approval")];

    private readonly ConcurrentDictionary<string, FileMount> _mounts = new();
    private readonly Workspace? _workspace;
    private readonly Func<ApprovalRequest, CancellationToken, Task<Approval>>? _approve;
    private readonly bool _alwaysAsks;
    private readonly bool _throwsOnFailure;

    public Sandbox(string pythonExecutablePath, LocalCodeActProviderOptions options)
    {
        ArgumentException.ThrowIfNullOrWhiteSpace(pythonExecutablePath);
        AddMounts(options.FileMounts ?? []);
        _workspace = string.IsNullOrEmpty(options.WorkingDirectory)
            ? null
            : Workspace.Of(options.WorkingDirectory, Mounts);
        _approve = options.Runner?.Approve;
        _alwaysAsks = options.ApprovalMode != LocalCodeActApprovalMode.NeverRequire;
        _throwsOnFailure = options.ThrowOnFailure;
        Runner = new Runner(Translation.ToRunnerOptions(pythonExecutablePath, options, _workspace));
    }

    public Runner Runner { get; }

    public IReadOnlyList<FileMount> Mounts =>
        [.. _mounts.Values.OrderBy(mount => mount.MountPath, StringComparer.Ordinal)];

    public void AddMounts(IEnumerable<FileMount> mounts)
    {
        var added = mounts.OfType<FileMount>().Select(mount => mount.Resolved()).ToList();
        RefuseWorkspace(added.Select(mount => mount.MountPath));
        added.ForEach(mount => _mounts[mount.MountPath] = mount);
    }

    public void RemoveMounts(IEnumerable<string> mountPaths)
    {
        var removed = mountPaths.OfType<string>().Select(FileMount.Canonical).ToList();
        RefuseWorkspace(removed);
        removed.ForEach(path => _mounts.TryRemove(path, out _));
    }

    /// <summary>Whether the framework must ask a person before it calls <c>execute_code</c>.</summary>
    public bool FrameworkAsks(IReadOnlyList<Tool> tools) => _alwaysAsks || tools.Any(tool => tool.RequiresApproval);

    /// <summary>Options for runs with these tools and the mounts of this moment.</summary>
    public RunOptions OptionsFor(IReadOnlyList<Tool> tools)
    {
        Mount[] mounts = [.. Mounts.Where(mount => mount != _workspace?.Mount).Select(mount => mount.ToMount())];
        return new() { Tools = tools, Mounts = mounts.Length > 0 ? mounts : null };
    }

    public async Task<Outcome> RunAsync(string code, RunOptions options, CancellationToken token)
    {
        Task<Approval> ApproveAsync(ApprovalRequest request, CancellationToken withdrawn) =>
            FrameworkAsks(options.Tools!) && WasShown(request, code)
                ? Task.FromResult<Approval>(true)
                : _approve?.Invoke(request, withdrawn) ?? Task.FromResult(NobodyToAsk);

        var outcome = await Runner.RunAsync(code, options with { Approve = ApproveAsync }, token).ConfigureAwait(false);
        return outcome.Ok || !_throwsOnFailure ? outcome : throw outcome.Status switch
        {
            Status.Denied => new CodeValidationException(outcome.Text),
            Status.Timeout => new TimeoutException(outcome.Text),
            _ => new InvalidOperationException(outcome.Text),
        };
    }

    public void Dispose() => Runner.Dispose();

    public ValueTask DisposeAsync() => Runner.DisposeAsync();

    /// <summary>Whether a person who approved the code has thereby answered all of this request.</summary>
    private static bool WasShown(ApprovalRequest request, string code)
    {
        // The request's code lacks what the runner removes, such as fences, but has any helper modules from a mount.
        var (shown, next) = (Lines(code), 0);
        return request is { Tool: null, Rules.Count: > 0 }
            && request.Rules.All(AskedByTheFramework.Contains)
            && Lines(request.Code).All(line => (next = Array.IndexOf(shown, line, next) + 1) > 0);
    }

    private static string[] Lines(string code) => code.TrimStart('\uFEFF')
        .Split(['\r', '\n'], StringSplitOptions.TrimEntries | StringSplitOptions.RemoveEmptyEntries);

    // That mount is part of the runner's configuration, so code would go on seeing it.
    private void RefuseWorkspace(IEnumerable<string> mountPaths)
    {
        if (_workspace is { Mount.MountPath: var path } && mountPaths.Contains(path))
        {
            throw new InvalidOperationException(
                $"The mount at {path} holds WorkingDirectory, so it cannot be replaced or removed.");
        }
    }
}
