using System.Text.Json;
using System.Text.Json.Nodes;
using System.Text.Json.Serialization;
using static Codeward.Tests.Shared;

namespace Codeward.Tests;

/// <summary>
/// Takes the steps of one of the cases that all clients share. tests/protocol/README.md describes them.
/// </summary>
internal sealed class ProtocolCase(string folder, Runner runner)
{
    // Replies are matched as the client's typed properties give them, not as the runner sent them.
    public static readonly JsonSerializerOptions AsOnTheWire = new()
    {
        PropertyNamingPolicy = JsonNamingPolicy.SnakeCaseLower,
        UnmappedMemberHandling = JsonUnmappedMemberHandling.Disallow,
        Converters = { new JsonStringEnumConverter<Status>(JsonNamingPolicy.SnakeCaseLower) },
    };

    private Session? _session;
    private Outcome? _paused;
    private string? _snapshot;

    public static IEnumerable<(string Name, Func<Task> Run)> All(string folder) =>
        from file in Directory.GetFiles($"{folder}/cases", "*.json").Order()
        from written in JsonSerializer.Deserialize<Written[]>(File.ReadAllText(file), AsOnTheWire)!
        let name = $"{Path.GetFileNameWithoutExtension(file)}: {written.Name}"
        select (name, (Func<Task>)(() => RunAsync(folder, written)));

    private static async Task RunAsync(string folder, Written written)
    {
        using var temporary = new Folder();
        var config = temporary.Write("codeward.toml", written.Config ?? "");
        await using var own = (written.Config ?? written.Binary) is null
            ? null
            : new Runner(Options with { Binary = written.Binary, ConfigFile = config });
        var driver = new ProtocolCase(folder, own ?? Shared.Runner);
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
        using var callbacks = new ProtocolCallbacks(runner);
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
            "start" or "describe" => await runner.DescribeAsync(options, token),
            "run" => await runner.RunAsync(step.Code!, options, token),
            "check" => await runner.CheckAsync(step.Code!, options, token),
            "find_tools" => new { Text = await runner.FindToolsAsync(step.Query!, options, token) },
            "open" => _session = await ((step.Restore ? _snapshot : step.Snapshot) is { } snapshot
                ? runner.RestoreSessionAsync(snapshot, options, token)
                : runner.OpenSessionAsync(options, token)),
            "call" => await _session!.RunAsync(step.Code!, options, token),
            "save" => Remember(await _session!.SaveAsync(token)),
            "end" => await _session!.CloseAsync(token),
            "resume" => await runner.ResumeAsync(
                step.Paused ?? _paused!.Paused!,
                (step.Answers ?? []).Select(
                    (answer, index) => answer with { Id = answer.Id ?? _paused!.Pending[index].Id }),
                options,
                token),
            "close" => await CloseAsync(),
            _ => throw new NotSupportedException($"There is no step {step.Do}."),
        };
    }

    private SavedSession Remember(SavedSession saved)
    {
        _snapshot = saved.Snapshot;
        return saved;
    }

    private async Task<object> CloseAsync()
    {
        var before = Family(runner.ProcessId!.Value);
        await runner.DisposeAsync();
        return new { Before = before.Count, After = Family(before).Count };
    }

    private sealed record Written(string Name, JsonElement[] Steps, string? Config, string? Binary);
}
