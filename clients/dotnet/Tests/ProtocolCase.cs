using System.Text.Json;
using System.Text.Json.Nodes;
using System.Text.Json.Serialization;
using static Codeward.Tests.Shared;

namespace Codeward.Tests;

/// <summary>
/// Takes the steps of one of the cases that all clients share. tests/protocol/README.md describes them.
/// </summary>
internal sealed class ProtocolCase(string folder, RunnerOptions ownOptions) : IAsyncDisposable
{
    // Replies are matched as the client's typed properties give them, not as the runner sent them.
    public static readonly JsonSerializerOptions AsOnTheWire = new()
    {
        PropertyNamingPolicy = JsonNamingPolicy.SnakeCaseLower,
        UnmappedMemberHandling = JsonUnmappedMemberHandling.Disallow,
        Converters = { new JsonStringEnumConverter<Status>(JsonNamingPolicy.SnakeCaseLower) },
    };

    private readonly List<Runner> _own = [];
    private Session? _session;
    private Outcome? _paused;
    private string? _snapshot;

    private Runner Runner => _own.LastOrDefault() ?? Shared.Runner;

    public static IEnumerable<(string Name, Func<Task> Run)> All(string folder) =>
        from file in Directory.GetFiles($"{folder}/cases", "*.json").Order()
        from written in JsonSerializer.Deserialize<Written[]>(File.ReadAllText(file), AsOnTheWire)!
        let name = $"{Path.GetFileNameWithoutExtension(file)}: {written.Name}"
        select (name, (Func<Task>)(() => RunAsync(folder, written)));

    public async ValueTask DisposeAsync() => await Task.WhenAll(_own.Select(own => own.DisposeAsync().AsTask()));

    private static async Task RunAsync(string folder, Written written)
    {
        using var temporary = new Folder();
        var config = temporary.Write("codeward.toml", written.Config ?? "");
        var ownOptions = Options with { Binary = written.Binary, ConfigFile = config };
        await using var driver = new ProtocolCase(folder, ownOptions);
        foreach (var (index, step) in written.Steps.Index())
        {
            var taken = step.Deserialize<ProtocolStep>(AsOnTheWire)!;
            Match(taken.Expect, await driver.ReplyAsync(taken), $"step {index + 1}");
        }
    }

    private static void Match(JsonNode? expected, JsonNode? actual, string where)
    {
        var shown = $"{where} is {expected?.ToJsonString()}, not {actual?.ToJsonString()}";
        switch (expected)
        {
            case JsonObject tests when tests.Any(it => it.Key.StartsWith('$')):
                Check(actual is not null && tests.All(test => test.Key switch
                {
                    "$has" => actual.GetValue<string>().Contains(test.Value!.GetValue<string>()),
                    "$lacks" => !actual.GetValue<string>().Contains(test.Value!.GetValue<string>()),
                    "$over" => actual.GetValue<double>() > test.Value!.GetValue<double>(),
                    _ => false,
                }), shown);
                break;
            case JsonObject members:
                Check(actual is JsonObject, shown);
                members.ToList().ForEach(member => Match(member.Value, actual![member.Key], $"{where}.{member.Key}"));
                break;
            case JsonArray items:
                Check(items.Count == (actual as JsonArray)?.Count, shown);
                items.Index().ToList().ForEach(it => Match(it.Item, actual![it.Index], $"{where}[{it.Index}]"));
                break;
            default:
                Check(JsonNode.DeepEquals(expected, actual), shown);
                break;
        }
    }

    private async Task<JsonObject> ReplyAsync(ProtocolStep step)
    {
        using var callbacks = new ProtocolCallbacks(Runner);
        object? reply;
        try
        {
            reply = await TakeAsync(step, step.Options(folder, callbacks), callbacks.Token);
        }
        catch (RunCanceledException cancelled)
        {
            reply = cancelled.Outcome;
        }
        catch (CodewardException error) when (step.Expect.ContainsKey("raised"))
        {
            var raised = error is StartException ? "StartError" : error.GetType().Name.Replace("Exception", "");
            reply = new { raised, error.Message };
        }

        _paused = reply is Outcome { Paused: not null } paused ? paused : _paused;
        var seen = JsonSerializer.SerializeToNode(reply ?? new { }, AsOnTheWire)!.AsObject();
        seen["called"] = JsonSerializer.SerializeToNode(callbacks.Called);
        seen["asked"] = JsonSerializer.SerializeToNode(callbacks.Asked, AsOnTheWire);
        seen["streamed"] = JsonSerializer.SerializeToNode(callbacks.Streamed);
        return seen;
    }

    private async Task<object?> TakeAsync(
        ProtocolStep step, RunOptions options, CancellationToken token)
    {
        return step.Do switch
        {
            "start" => await StartAsync(),
            "describe" => await Runner.DescribeAsync(options, token),
            "run" => await Runner.RunAsync(step.Code!, options, token),
            "check" => await Runner.CheckAsync(step.Code!, options, token),
            "find_tools" => new { Text = await Runner.FindToolsAsync(step.Query!, options, token) },
            "open" => _session = await ((step.Restore ? _snapshot : step.Snapshot) is { } snapshot
                ? Runner.RestoreSessionAsync(snapshot, options, token)
                : Runner.OpenSessionAsync(options, token)),
            "call" => await _session!.RunAsync(step.Code!, options, token),
            "save" => Remember(await _session!.SaveAsync(token)),
            "delete" => new { Deleted = await Runner.DeleteSnapshotAsync(_snapshot!, token) },
            "end" => await _session!.CloseAsync(token),
            "resume" => await Runner.ResumeAsync(
                step.Paused ?? _paused!.Paused!,
                (step.Answers ?? []).Select(
                    (answer, index) => answer with { Id = answer.Id ?? _paused!.Pending[index].Id }),
                options,
                token),
            "close" => await CloseAsync(),
            _ => throw new NotSupportedException($"There is no step {step.Do}."),
        };
    }

    private async Task<object?> StartAsync()
    {
        _own.Add(await Runner.StartAsync(ownOptions));
        return null;
    }

    private SavedSession Remember(SavedSession saved)
    {
        _snapshot = saved.Snapshot;
        return saved;
    }

    private async Task<object> CloseAsync()
    {
        var before = Family(Runner.ProcessId!.Value);
        await Runner.DisposeAsync();
        return new { Before = before.Count, After = Family(before).Count };
    }

    private sealed record Written(string Name, JsonElement[] Steps, string? Config, string? Binary);
}
