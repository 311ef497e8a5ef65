using System.Collections.Concurrent;
using System.Diagnostics;
using System.Text.Json;
using System.Text.Json.Nodes;

namespace Codeward.Tests;

/// <summary>One step of a protocol case. A key that is not listed here fails the case.</summary>
internal sealed record ProtocolStep(
    string Do, JsonObject Expect, string? Code, string? Query,
    string[]? Tools, int Copies, JsonNode? Approve, bool Stream, bool Cancelled,
    bool Pause, bool EndSession, double? TimeoutSeconds, Dictionary<string, string>? Labels,
    string? Profile, JsonObject? Inputs, ProtocolStep.GivenFile[]? Files, Mount[]? Mounts,
    string? Paused, Answer[]? Answers, bool Restore, string? Snapshot)
{
    public RunOptions Options(string folder, ProtocolCallbacks callbacks)
    {
        if (Cancelled)
        {
            callbacks.Cancel();
        }

        var copies =
            Enumerable.Range(0, Copies).Select(number => callbacks.Named("echo") with { Name = $"echo_{number}" });
        return new()
        {
            Tools = Tools is null && Copies == 0 ? null : [.. (Tools ?? []).Select(callbacks.Named), .. copies],
            Approve = Approve is null ? null : (request, _) => callbacks.ApproveAsync(request, Approve),
            OnOutput = Stream ? callbacks.PrintAsync : null,
            Pause = Pause ? true : null,
            EndSession = EndSession,
            Timeout = TimeoutSeconds is { } seconds ? TimeSpan.FromSeconds(seconds) : null,
            Profile = Profile,
            Labels = Labels,
            Inputs = Inputs,
            Files = Files?.Select(it => it.Host is null
                ? InputFile.FromBytes(it.Path, it.Data)
                : InputFile.FromHost(it.Path, $"{folder}/{it.Host}")).ToList(),
            Mounts = Mounts?.Select(it => it with { Host = $"{folder}/{it.Host}" }).ToList(),
        };
    }

    internal sealed record GivenFile(string Path, byte[]? Data, string? Host);
}

/// <summary>The tools and callbacks of one step, and what they saw.</summary>
internal sealed class ProtocolCallbacks(Runner runner) : IDisposable
{
    private readonly CancellationTokenSource _cancellation = new();
    private readonly TaskCompletionSource<bool> _met = new(), _withdrawn = new();

    public ConcurrentQueue<string> Called { get; } = new();

    public ConcurrentQueue<ApprovalRequest> Asked { get; } = new();

    public Dictionary<string, string> Streamed { get; } = new() { ["stdout"] = "", ["stderr"] = "" };

    public CancellationToken Token => _cancellation.Token;

    public void Cancel() => _cancellation.Cancel();

    public void Dispose() => _cancellation.Dispose();

    public Tool Named(string name)
    {
        var tool = Tool.Create(name, Function(name), requiresApproval: name == "pay");
        return tool with
        {
            Call = (arguments, token) =>
            {
                Called.Enqueue(name);
                if (Called.Count(it => it is "meet" or "hang") == 2)
                {
                    _met.TrySetResult(true);
                }

                return tool.Call(arguments, token);
            },
        };
    }

    public Task<Approval> ApproveAsync(ApprovalRequest request, JsonNode how)
    {
        Asked.Enqueue(request);
        return Task.FromResult<Approval>(how.GetValueKind() switch
        {
            JsonValueKind.String => throw new InvalidOperationException("nobody is there"),
            JsonValueKind.Object => how.Deserialize<Approval>(ProtocolCase.AsOnTheWire),
            _ => how.GetValue<bool>(),
        });
    }

    public Task PrintAsync(Output output) => Task.FromResult(Streamed[output.Stream] += output.Text);

    private static List<object> Cycle()
    {
        List<object> cycle = [];
        cycle.Add(cycle);
        return cycle;
    }

    private Delegate Function(string name) => name switch
    {
        "echo" => (object? value) => value,
        "add" => (int a, int b) => a + b,
        "reverse" => (byte[] data) => data.Reverse().ToArray(),
        "later" => (DateTimeOffset moment) => moment.AddHours(1),
        "pay" => (int amount) => amount,
        "refuse" => void (string text) => throw new ToolException(text),
        "crash" => void (string text) => throw new InvalidOperationException(text),
        "unsendable" => Cycle,
        "meet" => () => _met.Task,
        "stopped" => () => _withdrawn.Task,
        "hang" => (CancellationToken token) => HangAsync(null, token),
        "cancel" => (CancellationToken token) => HangAsync(Cancel, token),
        "kill" => (CancellationToken token) => HangAsync(Process.GetProcessById(runner.ProcessId!.Value).Kill, token),
        _ => throw new NotSupportedException($"There is no tool {name}."),
    };

    private async Task HangAsync(Action? first, CancellationToken token)
    {
        first?.Invoke();
        await Task.Delay(Timeout.Infinite, token).ConfigureAwait(ConfigureAwaitOptions.SuppressThrowing);
        _withdrawn.TrySetResult(true);
        token.ThrowIfCancellationRequested();
    }
}
