using System.Collections.Concurrent;
using System.Diagnostics.CodeAnalysis;
using System.Text.Json;
using Codeward.Starting;
using Codeward.Tools;

namespace Codeward.Protocol;

/// <summary>One runner process, shared by any number of requests.</summary>
[SuppressMessage("Design", "CA1001", Justification = "A reader disposes of the process once that has ended.")]
internal sealed class Connection
{
    private const int ProtocolVersion = 1;

    // How long the runner may take to obey a cancellation, or to exit.
    private static readonly TimeSpan Patience = TimeSpan.FromSeconds(5);

    private readonly RunnerProcess _process;
    private readonly IEnumerator<JsonElement> _replies;
    private readonly ConcurrentDictionary<long, Exchange> _pending = new();
    private readonly SemaphoreSlim _writing = new(1);
    private readonly TaskCompletionSource<string> _ended = new(TaskCreationOptions.RunContinuationsAsynchronously);
    private readonly Lock _opening = new();
    private volatile bool _isOpen = true;
    private long _lastId;

    public Connection(Launch launch, RunnerOptions options)
    {
        _process = new RunnerProcess(launch, line => options.Report(line));
        _replies = Messages.Read(_process.Replies).GetEnumerator();
        Readers.Start(NextWork);
        Started = GreetAsync(options.StartTimeout);
    }

    /// <summary>Completes once the runner has answered, and so accepted its configuration.</summary>
    public Task Started { get; }

    public bool IsOpen => _isOpen;

    public int ProcessId => _process.Id;

    /// <summary>Sends a request and returns its result. The token applies only to a run, which has callbacks.</summary>
    public async Task<JsonElement> RequestAsync(
        Request request, byte[] members, Callbacks? callbacks, CancellationToken token)
    {
        var exchange = new Exchange(Interlocked.Increment(ref _lastId), callbacks);
        if (Send(exchange, request.Line(exchange.Id, members)) is not { } sending)
        {
            throw new RunnerDiedException(await _ended.Task.ConfigureAwait(false)) { Undelivered = true };
        }

        using var cancelling = callbacks is null ? default : token.UnsafeRegister(_ => _ = CancelAsync(exchange), null);
        if (exchange.Printed is { } printed)
        {
            try
            {
                await foreach (var output in printed.Reader.ReadAllAsync(CancellationToken.None).ConfigureAwait(false))
                {
                    await callbacks!.OnOutput!(output).ConfigureAwait(false);
                }
            }
            catch
            {
                await CancelAsync(exchange).ConfigureAwait(false);
                throw;
            }
        }

        try
        {
            return await exchange.Response.ConfigureAwait(false);
        }
        catch (RunnerDiedException death)
        {
            throw new RunnerDiedException(death.Message) { Undelivered = !await sending.ConfigureAwait(false) };
        }
    }

    /// <summary>Cancels what is under way and ends the process, by force if it takes too long.</summary>
    public async Task CloseAsync()
    {
        if (StopTakingRequests())
        {
            foreach (var exchange in _pending.Values.Where(it => it.Callbacks is not null))
            {
                _ = CancelAsync(exchange);
            }

            _ = EndInputAsync();
        }

        try
        {
            await _ended.Task.WaitAsync(Patience).ConfigureAwait(false);
        }
        catch (TimeoutException)
        {
            _process.Kill();
            await _ended.Task.ConfigureAwait(false);
        }
    }

    private async Task GreetAsync(TimeSpan limit)
    {
        string fault;
        try
        {
            using var request = new Request("describe");
            var described = await RequestAsync(request, [], null, default).WaitAsync(limit).ConfigureAwait(false);
            if (described.TryGetProperty("protocol", out var version) && version.GetInt32() == ProtocolVersion)
            {
                return;
            }

            fault = $"the runner does not speak version {ProtocolVersion} of the protocol";
        }
        catch (Exception error)
        {
            fault = error is TimeoutException
                ? $"the runner did not answer within StartTimeout, which is {limit}"
                : error.Message;
        }

        _process.Kill();
        await _ended.Task.ConfigureAwait(false);
        throw new StartException(fault);
    }

    /// <summary>
    /// Null if the connection has closed. The lock keeps a cancellation by closing behind its request.
    /// </summary>
    private Task<bool>? Send(Exchange exchange, byte[] line)
    {
        lock (_opening)
        {
            return _isOpen && _pending.TryAdd(exchange.Id, exchange) ? WriteAsync(line) : null;
        }
    }

    private bool StopTakingRequests()
    {
        lock (_opening)
        {
            (var wasOpen, _isOpen) = (_isOpen, false);
            return wasOpen;
        }
    }

    private async Task CancelAsync(Exchange exchange)
    {
        // In this order, the runner hears of the cancellation before it hears that a tool gave up.
        _ = WriteAsync(Messages.Cancel(exchange.Id));
        exchange.Stop();
        await ((Task)exchange.Response).WaitAsync(Patience).ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing);
        exchange.Fail(new OperationCanceledException("The runner did not answer the cancellation in time."));
    }

    /// <summary>Writes whole lines, in the order of the calls. False if the process is gone.</summary>
    private async Task<bool> WriteAsync(ReadOnlyMemory<byte> line)
    {
        await _writing.WaitAsync().ConfigureAwait(false);
        try
        {
            await _process.Requests.WriteAsync(line).ConfigureAwait(false);
            await _process.Requests.FlushAsync().ConfigureAwait(false);
            return true;
        }
        catch (Exception error) when (error is IOException or ObjectDisposedException or OperationCanceledException)
        {
            _ = CloseAsync();
            return false;
        }
        finally
        {
            _writing.Release();
        }
    }

    private async Task EndInputAsync()
    {
        await _writing.WaitAsync().ConfigureAwait(false);
        try
        {
            await _process.Requests.DisposeAsync().ConfigureAwait(false);
        }
        finally
        {
            _writing.Release();
        }
    }

    /// <summary>Reads until a message calls for the application's code. Null once the runner has ended.</summary>
    private Action? NextWork()
    {
        try
        {
            while (_replies.MoveNext())
            {
                if (Receive(_replies.Current) is { } work)
                {
                    return work;
                }
            }

            End(null);
        }
        catch (Exception error)
        {
            _process.Kill();
            End($"the runner sent something that is not its protocol: {error.Message}");
        }

        return null;
    }

    private void End(string? fault)
    {
        _ = CloseAsync();
        var ending = _process.WaitForEnd();
        _process.Dispose();
        foreach (var exchange in _pending.Values)
        {
            _ = Task.Run(() => exchange.Fail(new RunnerDiedException(fault ?? ending)));
        }

        _pending.Clear();
        _ended.SetResult(fault ?? ending);
    }

    private Action? Receive(JsonElement message)
    {
        if (!message.TryGetProperty("method"u8, out var method))
        {
            return Conclude(message);
        }

        var parameters = message.GetProperty("params"u8);
        var exchange = parameters.TryGetProperty("run"u8, out var run)
            ? _pending.GetValueOrDefault(run.GetInt64())
            : null;
        if (message.TryGetProperty("id"u8, out var id))
        {
            return Ask(exchange, id.GetInt64(), method.GetString()!, parameters);
        }

        if (method.ValueEquals("output"u8))
        {
            exchange?.Printed?.Writer.TryWrite(parameters.Deserialize<Output>(Values.Wire)!);
        }
        else if (method.ValueEquals("withdraw"u8))
        {
            exchange?.Withdraw(parameters.GetProperty("id"u8).GetInt64());
        }

        return null;
    }

    private Action? Conclude(JsonElement response)
    {
        // A malformed response throws here, and leaves its request to be failed with the others.
        var error = response.TryGetProperty("result"u8, out var result)
            ? null
            : Messages.ExceptionOf(response.GetProperty("error"u8));
        if (!_pending.TryRemove(response.GetProperty("id"u8).GetInt64(), out var exchange))
        {
            return null;
        }

        exchange.Stop();
        return error is null ? () => exchange.Complete(result) : () => exchange.Fail(error);
    }

    private Action Ask(Exchange? exchange, long id, string method, JsonElement parameters)
    {
        if (exchange?.Callbacks is not { } callbacks)
        {
            return () => _ = WriteAsync(Messages.Failure(id, Callbacks.Withdrawn));
        }

        var withdrawn = exchange.BeginAsk(id);
        return () => _ = AnswerAsync();

        async Task AnswerAsync()
        {
            // An async method gives its thread the earlier context back when it yields or returns.
            if (callbacks.Context is { } context)
            {
                ExecutionContext.Restore(context);
            }

            var line = await callbacks.AnswerAsync(id, method, parameters, withdrawn).ConfigureAwait(false);
            exchange.EndAsk(id);
            await WriteAsync(line).ConfigureAwait(false);
        }
    }
}
