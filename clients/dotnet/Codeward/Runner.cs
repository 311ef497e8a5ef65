using System.Text.Json;
using Codeward.Protocol;
using Codeward.Starting;
using Codeward.Tools;

namespace Codeward;

/// <summary>
/// Runs code through a <c>codeward serve</c> process of its own. Any number of threads may share it. Keep it for as
/// long as you can: starting one starts an interpreter, while a run only takes a worker that is waiting.
/// </summary>
public sealed class Runner : IAsyncDisposable, IDisposable
{
    private const string NotStarted = "The run was cancelled before it started.";
    private const string NotResumed = "The request was cancelled before it was sent, so the run is still paused.";

    private readonly Lock _starting = new();
    private readonly Launch _launch;
    private readonly RunnerOptions _options;
    private Connection? _connection;
    private Toolbox _lastTools = Toolbox.Empty;
    private bool _disposed;

    /// <summary>A runner whose process starts at first use, and again if it has died.</summary>
    /// <exception cref="StartException">The options cannot be passed to a runner.</exception>
    public Runner(RunnerOptions? options = null)
    {
        _options = options ?? new();
        _launch = new Launch(_options);
    }

    /// <summary>Ends the process of a runner that was never disposed of.</summary>
    ~Runner() => _ = _connection?.CloseAsync();

    /// <summary>The id of the runner's process, while it has one.</summary>
    public int? ProcessId => _connection is { IsOpen: true } open ? open.ProcessId : null;

    /// <summary>A runner whose process has started and accepted its configuration.</summary>
    /// <exception cref="StartException">The program is missing, or refused its configuration.</exception>
    public static async Task<Runner> StartAsync(
        RunnerOptions? options = null, CancellationToken cancellationToken = default)
    {
        var runner = new Runner(options);
        try
        {
            await runner.ConnectAsync(cancellationToken).ConfigureAwait(false);
            return runner;
        }
        catch
        {
            await runner.DisposeAsync().ConfigureAwait(false);
            throw;
        }
    }

    /// <summary>Runs code in a fresh worker. A failure or a denial is an outcome, not an exception.</summary>
    /// <exception cref="RunCanceledException">The token stopped the run.</exception>
    /// <exception cref="CodewardException">The runner could not answer.</exception>
    public Task<Outcome> RunAsync(
        string code, RunOptions? options = null, CancellationToken cancellationToken = default) =>
        RunAsync(code, options ?? RunOptions.None, null, cancellationToken);

    /// <summary>
    /// Answers the questions of a paused run, which may pause again. Of the options, it takes <c>Tools</c>,
    /// <c>OnOutput</c> and <c>TraceParent</c>; the run keeps the others that it began with.
    /// </summary>
    public async Task<Outcome> ResumeAsync(
        string paused,
        IEnumerable<Answer> answers,
        RunOptions? options = null,
        CancellationToken cancellationToken = default)
    {
        ArgumentNullException.ThrowIfNull(paused);
        ArgumentNullException.ThrowIfNull(answers);
        options ??= RunOptions.None;
        var callbacks = CallbacksOf(options);
        using var request =
            new Request("resume").Add("paused", paused).AddValue("answers", answers).AddFollowing(options, callbacks);
        return await ExecuteAsync(request, callbacks, NotResumed, cancellationToken).ConfigureAwait(false);
    }

    /// <summary>Asks the policies about code, without running it.</summary>
    public Task<Verdict> CheckAsync(
        string code, RunOptions? options = null, CancellationToken cancellationToken = default) =>
        CheckAsync(code, options ?? RunOptions.None, null, cancellationToken);

    /// <summary>What to tell a model about <c>execute_code</c>, for runs with these options.</summary>
    public Task<ToolDescription> DescribeAsync(
        RunOptions? options = null, CancellationToken cancellationToken = default) =>
        DescribeAsync(options ?? RunOptions.None, null, cancellationToken);

    /// <summary>The full stubs of the tools that best match a few words, or names.</summary>
    public Task<string> FindToolsAsync(
        string query, RunOptions? options = null, CancellationToken cancellationToken = default) =>
        FindToolsAsync(query, options ?? RunOptions.None, null, cancellationToken);

    /// <summary>
    /// Opens a session, whose calls share variables and files. It starts with the options' profile, files, inputs and
    /// mounts; the other options are defaults for its calls.
    /// </summary>
    public Task<Session> OpenSessionAsync(RunOptions? options = null, CancellationToken cancellationToken = default) =>
        OpenSessionAsync(null, options ?? RunOptions.None, cancellationToken);

    /// <summary>Opens a session from a snapshot that <see cref="Session.SaveAsync"/> gave.</summary>
    public Task<Session> RestoreSessionAsync(
        string snapshot, RunOptions? options = null, CancellationToken cancellationToken = default)
    {
        ArgumentNullException.ThrowIfNull(snapshot);
        return OpenSessionAsync(snapshot, options ?? RunOptions.None, cancellationToken);
    }

    /// <summary>Deletes a snapshot. False if there is none of that id.</summary>
    public async Task<bool> DeleteSnapshotAsync(string snapshot, CancellationToken cancellationToken = default)
    {
        ArgumentNullException.ThrowIfNull(snapshot);
        using var request = new Request("snapshot.delete").Add("snapshot", snapshot);
        var reply = await AskAsync(request, Toolbox.Empty, cancellationToken).ConfigureAwait(false);
        return reply.GetProperty("deleted").GetBoolean();
    }

    /// <summary>Cancels any runs, and ends the process.</summary>
    public async ValueTask DisposeAsync()
    {
        GC.SuppressFinalize(this);
        await CloseAsync().ConfigureAwait(false);
    }

    /// <inheritdoc cref="DisposeAsync"/>
    public void Dispose()
    {
        GC.SuppressFinalize(this);
        CloseAsync().GetAwaiter().GetResult();
    }

    internal async Task<Outcome> RunAsync(string code, RunOptions options, string? session, CancellationToken token)
    {
        ArgumentNullException.ThrowIfNull(code);
        var callbacks = CallbacksOf(options);
        using var request = new Request("execute").Add("code", code).Add("session", session)
            .AddGiven(options).AddRun(options).AddFollowing(options, callbacks);
        return await ExecuteAsync(request, callbacks, NotStarted, token).ConfigureAwait(false);
    }

    internal async Task<Verdict> CheckAsync(string code, RunOptions options, string? session, CancellationToken token)
    {
        ArgumentNullException.ThrowIfNull(code);
        using var request = new Request("check").Add("code", code).AddValue("labels", options.Labels);
        return new Verdict(await InquireAsync(request, options, session, token).ConfigureAwait(false));
    }

    internal async Task<ToolDescription> DescribeAsync(RunOptions options, string? session, CancellationToken token)
    {
        using var request = new Request("describe");
        var reply = await InquireAsync(request, options, session, token).ConfigureAwait(false);
        return reply.Deserialize<ToolDescription>(Values.Wire)!;
    }

    internal async Task<string> FindToolsAsync(
        string query, RunOptions options, string? session, CancellationToken token)
    {
        ArgumentNullException.ThrowIfNull(query);
        using var request = new Request("find_tools").Add("query", query);
        var reply = await InquireAsync(request, options, session, token).ConfigureAwait(false);
        return reply.GetProperty("text").GetString()!;
    }

    /// <summary>Sends a request that runs no code of the caller's.</summary>
    internal Task<JsonElement> AskAsync(Request request, Toolbox tools, CancellationToken token) =>
        SendAsync(request, tools, null, token).WaitAsync(token);

    internal void Report(string message) => _options.Report(message);

    private Task<JsonElement> InquireAsync(
        Request request, RunOptions options, string? session, CancellationToken token) =>
        AskAsync(request.Add("session", session).AddGiven(options), ToolsOf(options), token);

    private async Task<Session> OpenSessionAsync(string? snapshot, RunOptions options, CancellationToken token)
    {
        var opening = OpenAsync();
        try
        {
            return await opening.WaitAsync(token).ConfigureAwait(false);
        }
        catch (OperationCanceledException)
        {
            // The session may open all the same, and would keep its place until it went idle.
            _ = opening.ContinueWith(
                opened => opened.Result.CloseAsync(),
                CancellationToken.None,
                TaskContinuationOptions.OnlyOnRanToCompletion,
                TaskScheduler.Default);
            throw;
        }

        async Task<Session> OpenAsync()
        {
            using var request = new Request("session.open").Add("snapshot", snapshot).AddGiven(options);
            var opened = await SendAsync(request, Toolbox.Empty, null, token).ConfigureAwait(false);
            return new Session(this, opened.GetProperty("session").GetString()!, options);
        }
    }

    private async Task<Outcome> ExecuteAsync(
        Request request, Callbacks callbacks, string ifUnsent, CancellationToken token)
    {
        Outcome outcome;
        try
        {
            outcome = new Outcome(await SendAsync(request, callbacks.Tools, callbacks, token).ConfigureAwait(false));
        }
        catch (OperationCanceledException) when (token.IsCancellationRequested)
        {
            var unsent = new Outcome(JsonSerializer.SerializeToElement(new { status = "cancelled", text = ifUnsent }));
            throw new RunCanceledException(request.WasSent ? null : unsent, token);
        }

        // A tool that watches the same token can fail the code before the runner hears of the cancellation.
        var stopped = token.IsCancellationRequested && outcome.Status is Status.Cancelled or Status.Error;
        return stopped ? throw new RunCanceledException(outcome, token) : outcome;
    }

    private async Task<JsonElement> SendAsync(
        Request request, Toolbox tools, Callbacks? callbacks, CancellationToken token)
    {
        var (declared, restarted) = (false, false);
        while (true)
        {
            token.ThrowIfCancellationRequested();
            var connection = await ConnectAsync(token).ConfigureAwait(false);
            try
            {
                var members = declared ? tools.Declaration : tools.Reference;
                return await connection.RequestAsync(request, members, callbacks, token).ConfigureAwait(false);
            }
            catch (UnknownToolsetException) when (!declared)
            {
                declared = true;
            }
            catch (RunnerDiedException death) when (death.Undelivered && !restarted)
            {
                restarted = true;
            }
        }
    }

    private async ValueTask<Connection> ConnectAsync(CancellationToken token)
    {
        Connection connection;
        lock (_starting)
        {
            ObjectDisposedException.ThrowIf(_disposed, this);
            connection = _connection is { IsOpen: true } open ? open : _connection = new Connection(_launch, _options);
        }

        await connection.Started.WaitAsync(token).ConfigureAwait(false);
        return connection;
    }

    private Task CloseAsync()
    {
        lock (_starting)
        {
            _disposed = true;
        }

        return _connection?.CloseAsync() ?? Task.CompletedTask;
    }

    private Toolbox ToolsOf(RunOptions options) =>
        (options.Tools ?? _options.Tools) is { Count: > 0 } tools
            ? _lastTools = _lastTools.Holding(tools)
            : Toolbox.Empty;

    private Callbacks CallbacksOf(RunOptions options) =>
        new(ToolsOf(options), options.Approve ?? _options.Approve, options.OnOutput ?? _options.OnOutput, _options);
}
