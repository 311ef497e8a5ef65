using System.Text.Json;
using Codeward.Protocol;
using Codeward.Tools;

namespace Codeward;

/// <summary>One worker, kept across calls, and so its variables and files. Made by <see cref="Runner"/>.</summary>
public sealed class Session : IAsyncDisposable
{
    private readonly Runner _runner;
    private readonly RunOptions _defaults;

    internal Session(Runner runner, string id, RunOptions options)
    {
        (_runner, Id) = (runner, id);
        _defaults = RunOptions.None.Within(options);
    }

    /// <summary>The session's id, as in the audit log.</summary>
    public string Id { get; }

    /// <summary>Runs code with the variables and files that earlier calls left.</summary>
    /// <exception cref="UnknownSessionException">The session was closed, expired or lost.</exception>
    public Task<Outcome> RunAsync(
        string code, RunOptions? options = null, CancellationToken cancellationToken = default) =>
        _runner.RunAsync(code, WithDefaults(options), Id, cancellationToken);

    /// <summary>As <see cref="Runner.ResumeAsync"/>, with the session's tools and callbacks.</summary>
    public Task<Outcome> ResumeAsync(
        string paused,
        IEnumerable<Answer> answers,
        RunOptions? options = null,
        CancellationToken cancellationToken = default) =>
        _runner.ResumeAsync(paused, answers, WithDefaults(options), cancellationToken);

    /// <summary>Asks the policies about code, in the light of the earlier calls.</summary>
    public Task<Verdict> CheckAsync(
        string code, RunOptions? options = null, CancellationToken cancellationToken = default) =>
        _runner.CheckAsync(code, WithDefaults(options), Id, cancellationToken);

    /// <summary>What to tell a model about <c>execute_code</c> in this session.</summary>
    public Task<ToolDescription> DescribeAsync(
        RunOptions? options = null, CancellationToken cancellationToken = default) =>
        _runner.DescribeAsync(WithDefaults(options), Id, cancellationToken);

    /// <summary>The full stubs of the session's tools that best match a few words, or names.</summary>
    public Task<string> FindToolsAsync(
        string query, RunOptions? options = null, CancellationToken cancellationToken = default) =>
        _runner.FindToolsAsync(query, WithDefaults(options), Id, cancellationToken);

    /// <summary>Saves the session, for <see cref="Runner.RestoreSessionAsync"/>.</summary>
    public async Task<SavedSession> SaveAsync(CancellationToken cancellationToken = default)
    {
        var saved = await AskAsync("session.save", cancellationToken).ConfigureAwait(false);
        return saved.Deserialize<SavedSession>(Values.Wire)!;
    }

    /// <summary>Lets the interpreter exit, as after a script, unless the session has ended already.</summary>
    /// <returns>An outcome if that printed, failed or changed files.</returns>
    public async Task<Outcome?> CloseAsync(CancellationToken cancellationToken = default)
    {
        if (_runner.ProcessId is null)
        {
            return null;
        }

        try
        {
            var closed = await AskAsync("session.close", cancellationToken).ConfigureAwait(false);
            return closed.TryGetProperty("outcome", out var outcome) ? new Outcome(outcome) : null;
        }
        catch (Exception error)
            when (error is UnknownSessionException or RunnerDiedException or ObjectDisposedException)
        {
            return null;
        }
    }

    /// <summary>Closes the session, and logs an ending that failed.</summary>
    public async ValueTask DisposeAsync()
    {
        if (await CloseAsync().ConfigureAwait(false) is { Ok: false } ending)
        {
            _runner.Report($"a session ended with status {ending.Status}: {ending.Error?.Message}");
        }
    }

    private RunOptions WithDefaults(RunOptions? options) => options?.Within(_defaults) ?? _defaults;

    private async Task<JsonElement> AskAsync(string method, CancellationToken token)
    {
        using var request = new Request(method).Add("session", Id);
        return await _runner.AskAsync(request, Toolbox.Empty, token).ConfigureAwait(false);
    }
}
