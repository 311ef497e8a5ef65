using System.Text.Json;
using System.Threading.Channels;

namespace Codeward.Protocol;

/// <summary>One request that awaits its response, with what the runner has sent and asked for it so far.</summary>
internal sealed class Exchange(long id, Callbacks? callbacks)
{
    private readonly TaskCompletionSource<JsonElement> _response = new();
    private readonly Dictionary<long, CancellationTokenSource> _asks = [];
    private bool _isStopping;

    public long Id => id;

    public Callbacks? Callbacks => callbacks;

    public Task<JsonElement> Response => _response.Task;

    public Channel<Output>? Printed { get; } = callbacks?.OnOutput is null
        ? null
        : Channel.CreateUnbounded<Output>(new() { SingleReader = true });

    /// <summary>Notes a request of the runner, and gives the token that fires when it is withdrawn.</summary>
    public CancellationToken BeginAsk(long ask)
    {
        lock (_asks)
        {
            return _isStopping ? new CancellationToken(canceled: true) : (_asks[ask] = new()).Token;
        }
    }

    public void EndAsk(long ask)
    {
        lock (_asks)
        {
            _asks.Remove(ask);
        }
    }

    public void Withdraw(long ask)
    {
        lock (_asks)
        {
            // CancelAsync runs the token's callbacks on another thread.
            _ = _asks.GetValueOrDefault(ask)?.CancelAsync();
        }
    }

    /// <summary>Withdraws every request of the runner, also those that are still to come.</summary>
    public void Stop()
    {
        lock (_asks)
        {
            _isStopping = true;
            foreach (var ask in _asks.Values)
            {
                _ = ask.CancelAsync();
            }
        }
    }

    /// <summary>The caller's code goes on within this call, so the last free reader must not make it.</summary>
    public void Complete(JsonElement result)
    {
        Printed?.Writer.TryComplete();
        _response.TrySetResult(result);
    }

    /// <inheritdoc cref="Complete"/>
    public void Fail(Exception error)
    {
        Stop();
        Printed?.Writer.TryComplete();
        _response.TrySetException(error);
    }
}
