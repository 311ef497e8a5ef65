using System.Diagnostics;
using System.Runtime.CompilerServices;
using System.Runtime.Versioning;
using static Codeward.Tests.Shared;

[assembly: SupportedOSPlatform("linux")]

namespace Codeward.Tests;

internal static class RunnerTests
{
    private const string Greeting = """read line; echo '{"jsonrpc":"2.0","id":1,"result":{"protocol":1}}'""";

    public static async Task SettingsReachTheRunnerAsTheyAre()
    {
        using var folder = new Folder();
        folder.Write("a.txt", "mounted");
        const string Odd = "\"\\\n\t\u007f é😀 = ]";
        var large = new string('x', 100_000);
        await using var runner = await Runner.StartAsync(Options with
        {
            Settings = new
            {
                env = new { set = new { ODD = Odd, LARGE = large } },
                preload = (string?)null,
                mounts = new[] { new Mount(folder.Path, "/input") },
            },
        });
        var outcome =
            await runner.RunAsync("import os\nos.environ['ODD'] + os.environ['LARGE'] + open('../input/a.txt').read()");
        Equal($"{Odd}{large}mounted", outcome.ResultAs<string>());
        Lacks("LARGE", File.ReadAllText($"/proc/{runner.ProcessId}/cmdline"));
    }

    public static async Task RefusedSettingsNameTheCause()
    {
        await ThrowsAsync<StartException>(
            "timeout_secs", () => Runner.StartAsync(new() { Settings = new { limits = new { timeout_secs = 1 } } }));
        await ThrowsAsync<StartException>(
            "/no/python", () => Runner.StartAsync(Options with { Python = "/no/python" }));
        await ThrowsAsync<StartException>(
            "set preload in a.toml",
            () => Runner.StartAsync(new() { ConfigFile = "a.toml", Settings = new { preload = 1 } }));
        await ThrowsAsync<StartException>("not a String", () => Runner.StartAsync(new() { Settings = "preload = []" }));
    }

    public static async Task AProgramThatIsNoRunnerFailsToStart()
    {
        using var folder = new Folder();
        await ThrowsAsync<StartException>(
            "not its protocol", () => Runner.StartAsync(Script(folder, "echo hello; sleep 600")));
        await ThrowsAsync<StartException>(
            "status 3\nno luck", () => Runner.StartAsync(Script(folder, "echo no luck >&2; exit 3")));
        await ThrowsAsync<StartException>(
            "version 1", () => Runner.StartAsync(Script(folder, Greeting.Replace(":1}}", ":2}}") + "; sleep 600")));
        await ThrowsAsync<StartException>(
            "StartTimeout",
            () => Runner.StartAsync(Script(folder, "sleep 600") with { StartTimeout = TimeSpan.FromSeconds(0.1) }));
    }

    public static async Task TheBinaryIsNotLookedForInTheCurrentDirectory()
    {
        using var folder = new Folder();
        var (planted, before) = (Script(folder, "echo planted >&2").Binary!, Environment.CurrentDirectory);
        Environment.CurrentDirectory = folder.Path;
        try
        {
            await ThrowsAsync<StartException>(
                "planted", () => Runner.StartAsync(new() { Binary = $"./{Path.GetFileName(planted)}" }));
            await ThrowsAsync<StartException>(
                "not on PATH", () => Runner.StartAsync(new() { Binary = Path.GetFileName(planted) }));
        }
        finally
        {
            Environment.CurrentDirectory = before;
        }
    }

    public static async Task AFrozenRunnerHoldsUpNeitherCancellingNorDisposing()
    {
        using var folder = new Folder();
        var runner = await Runner.StartAsync(Script(folder, $"{Greeting}; sleep 600"));
        var family = Family(runner.ProcessId!.Value);
        using var cancellation = new CancellationTokenSource();

        // More than a pipe holds, so that the write is stuck too.
        var run = runner.RunAsync(new string('#', 2 << 20), null, cancellation.Token);
        var check = runner.CheckAsync("1");
        cancellation.Cancel();
        await runner.DisposeAsync();
        Equal(null, (await ThrowsAsync<RunCanceledException>("cancelled", () => run)).Outcome);
        await ThrowsAsync<ObjectDisposedException>("Runner", () => check);
        Equal((true, 0), (family.Count > 0, Family(family).Count));
    }

    public static async Task DisposingCancelsRuns()
    {
        var (runner, began) = (await Runner.StartAsync(Options), new TaskCompletionSource());
        var run = runner.RunAsync(
            "print(1)\nwhile True: pass", new() { OnOutput = _ => Task.FromResult(began.TrySetResult()) });
        await began.Task;
        var family = Family(runner.ProcessId!.Value);
        runner.Dispose();
        Equal((Status.Cancelled, true, 0), ((await run).Status, family.Count > 2, Family(family).Count));
        await ThrowsAsync<ObjectDisposedException>("Runner", () => runner.RunAsync("1"));
    }

    public static async Task AForgottenRunnerEnds()
    {
        [MethodImpl(MethodImplOptions.NoInlining)]
        static int Forget() => Runner.StartAsync(Options).Result.ProcessId!.Value;
        var id = Forget();
        await UntilAsync(() =>
        {
            GC.Collect();
            return Family(id).Count == 0;
        });
    }

    public static async Task ManyCallersRestartADeadRunnerOnce()
    {
        await using var runner = await Runner.StartAsync(Options);
        Process.GetProcessById(runner.ProcessId!.Value).Kill();
        await UntilAsync(() => runner.ProcessId is null);
        var ids = await Task.WhenAll(Enumerable.Range(0, 20).Select(number => Task.Run(async () =>
        {
            Equal(number, (await runner.RunAsync("n", new() { Inputs = new { n = number } })).ResultAs<int>());
            return runner.ProcessId;
        })));
        Equal(1, ids.Distinct().Count());
    }

    public static async Task AnOutputCallbackThatThrowsCancelsTheRun()
    {
        var calls = 0;
        await using var session =
            await Shared.Runner.OpenSessionAsync(new() { Tools = [Tool.Create("act", () => ++calls)] });
        var options = new RunOptions { OnOutput = _ => throw new IOException("the reader has left") };
        await ThrowsAsync<IOException>(
            "has left", () => session.RunAsync("print(1)\nawait asyncio.sleep(20)\nawait act()", options));
        Equal(1, (await session.RunAsync("await act()")).ResultAs<int>());
    }

    public static async Task CancellingWithdrawsAQuestion()
    {
        using var cancellation = new CancellationTokenSource();
        var withdrawn = new TaskCompletionSource<Approval>();
        var options = new RunOptions
        {
            Tools = [Tool.Create("pay", () => 1, requiresApproval: true)],
            Approve = (_, token) =>
            {
                token.Register(() => withdrawn.SetResult(true));
                cancellation.Cancel();
                return withdrawn.Task;
            },
        };
        var cancelled = await ThrowsAsync<RunCanceledException>(
            "cancelled", () => Shared.Runner.RunAsync("await pay()", options, cancellation.Token));
        Equal(
            (cancellation.Token, Status.Cancelled, 0),
            (cancelled.CancellationToken, cancelled.Outcome!.Status, cancelled.Outcome.ToolCalls.Count));
        await withdrawn.Task;
    }

    public static async Task BlockingOnOneThreadDoesNotDeadlock()
    {
        await Task.Yield();
        SynchronizationContext.SetSynchronizationContext(new Stalled());
        try
        {
            using var runner =
                new Runner(Options with { Tools = [Tool.Create("f", async () => await Task.Run(() => 42))] });
            Equal(42, runner.RunAsync("await f()").Result.ResultAs<int>());
        }
        finally
        {
            SynchronizationContext.SetSynchronizationContext(null);
        }
    }

    public static async Task LargeFilesGoInAndOut()
    {
        using var folder = new Folder();
        var data = new byte[30 << 20];
        new Random(1).NextBytes(data);
        InputFile[] files = [InputFile.FromBytes("in.bin", data), InputFile.FromText("name", "é.bin")];
        var options = new RunOptions { Files = files, OutputFolder = folder.Path };
        var outcome =
            await Shared.Runner.RunAsync("import shutil\nshutil.copy('in.bin', open('name').read())", options);
        Check(File.ReadAllBytes(outcome.Files.Single().Host!).AsSpan().SequenceEqual(data));
        Equal(0, new DirectoryInfo(Path.GetTempPath()).GetFiles("tmp*.tmp").Count(file => file.Length == data.Length));
    }

    public static async Task ARequestThatCannotBeSentIsRefused()
    {
        List<object> cycle = [];
        cycle.Add(cycle);
        await ThrowsAsync<InvalidRequestException>(
            "inputs are not JSON", () => Shared.Runner.RunAsync("1", new() { Inputs = new { cycle } }));
        await ThrowsAsync<InvalidRequestException>(
            "too large", () => Shared.Runner.RunAsync(new string('#', 30 << 20)));
    }

    public static async Task InputsKeepTheirNames()
    {
        var options = new RunOptions { Inputs = new { Rate = 1.5m, rows = new[] { new { UnitPrice = 2 } } } };
        var outcome = await Shared.Runner.RunAsync("repr((Rate, rows))", options);
        Equal("(1.5, [{'unitPrice': 2}])", outcome.ResultAs<string>());
    }

    public static async Task AFailedRunHasNoResult() =>
        await ThrowsAsync<InvalidOperationException>(
            "division by zero", async () => (await Shared.Runner.RunAsync("1 / 0")).ResultAs<int>());

    public static async Task ASessionKeepsItsDefaults()
    {
        await using var session = await Shared.Runner.OpenSessionAsync(
            new() { Tools = [Tool.Create("own", () => 1)], Inputs = new { x = 1 } });
        await session.RunAsync("x += await own()");
        Equal(
            3,
            (await session.RunAsync("x + await own()", new() { Timeout = TimeSpan.FromSeconds(20) })).ResultAs<int>());
        Has("own(", (await session.DescribeAsync()).Description);
        Has("own(", await session.FindToolsAsync("own"));
        Equal(Status.Ok, (await session.CheckAsync("x.getpriority")).Status);
        await session.RunAsync("import os as x");
        Equal(Status.Denied, (await session.CheckAsync("x.getpriority")).Status);
    }

    public static async Task ASessionResumesWithItsOwnTools()
    {
        using var folder = new Folder();
        var store = new { url = $"sqlite:{folder.Path}/state.db" };
        await using var runner = new Runner(Options with { Settings = new { store } });
        var pay = Tool.Create("pay", (int amount) => amount, requiresApproval: true);

        // Files this large usually go by way of temporary ones, which are gone when the run resumes.
        InputFile[] Large(string name) => [InputFile.FromBytes(name, new byte[2 << 20])];
        await using var session =
            await runner.OpenSessionAsync(new() { Tools = [pay], Pause = true, Files = Large("a") });
        const string Code = "await pay(amount=len(open('a').read() + open('b').read()))";
        var paused = await session.RunAsync(Code, new() { Files = Large("b") });
        var question = paused.Pending.Single();
        Equal((Status.Paused, new PolicyRule("approval", "tools-need-approval")), (paused.Status, question.Rules[0]));
        Has("await pay(", question.ToString());
        Check(!question.NeedsReviewer);
        Answer[] yes = [new(question.Id, true)];
        var unsent = await ThrowsAsync<RunCanceledException>(
            "cancelled", () => session.ResumeAsync(paused.Paused!, yes, null, new(canceled: true)));
        Has("still paused", unsent.Outcome?.Text);
        Equal(4 << 20, (await session.ResumeAsync(paused.Paused!, yes)).ResultAs<int>());
    }

    public static async Task AReviewersQuestionCanOnlyBeRefused()
    {
        using var folder = new Folder();
        var store = new { url = $"sqlite:{folder.Path}/state.db" };
        Tool[] tools = [Tool.Create("pay", () => 1, requiresApproval: true)];
        var settings = new { store, needs_reviewer = true };
        await using var runner = new Runner(Options with { Settings = settings, Tools = tools });
        var paused = await runner.RunAsync("await pay()", new() { Pause = true });
        var question = paused.Pending.Single();
        Check(question.NeedsReviewer);
        Task<Outcome> AnswerAsync(bool approved) => runner.ResumeAsync(paused.Paused!, [new(question.Id, approved)]);
        await ThrowsAsync<InvalidRequestException>("reviewer", () => AnswerAsync(true));
        Equal(Status.NotApproved, (await AnswerAsync(false)).Status);
    }

    public static async Task ARunJoinsTheCurrentActivity()
    {
        using var folder = new Folder();
        await using var runner =
            await Runner.StartAsync(Script(folder, $"{Greeting}; read -r line; echo \"$line\" >&2"));
        using var activity = new Activity("request").Start();
        await ThrowsAsync<RunnerDiedException>($"\"traceparent\":\"{activity.Id}\"", () => runner.RunAsync("1"));
    }

    public static Task AQuestionHidesNothingInATerminal()
    {
        Equal(
            "a\\u001b[2K\\u000d\\u202eé\nwhy",
            new ApprovalRequest("why", "a\u001b[2K\r\u202eé", [], null, null).ToString());
        return Task.CompletedTask;
    }

    /// <summary>Options whose binary is a stand-in for the runner.</summary>
    private static RunnerOptions Script(Folder folder, string commands)
    {
        var path = folder.Write($"stand-in-{Guid.NewGuid()}", $"#!/bin/sh\n{commands}\n");
        File.SetUnixFileMode(path, UnixFileMode.UserRead | UnixFileMode.UserExecute);
        return Options with { Binary = path };
    }

    /// <summary>Runs nothing, as a user interface does while its thread is blocked.</summary>
    private sealed class Stalled : SynchronizationContext
    {
        public override void Post(SendOrPostCallback d, object? state)
        {
        }
    }
}
