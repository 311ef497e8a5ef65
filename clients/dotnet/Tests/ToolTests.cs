using System.ComponentModel;
using System.Globalization;
using System.Numerics;
using System.Text.Json;
using static Codeward.Tests.Shared;

namespace Codeward.Tests;

internal static class ToolTests
{
    private enum Colour { Red, Green }

    public static async Task ValuesCrossWithTheirTypes()
    {
        await CrossesAsync("Decimal('1.10')", 1.10m);
        await CrossesAsync("Decimal('79228162514264337593543950335')", decimal.MaxValue);
        await CrossesAsync<decimal?>("None", null);
        await CrossesAsync("datetime.date(2026, 2, 28)", new DateOnly(2026, 2, 28));
        await CrossesAsync("datetime.time(1, 2, 3, 4)", new TimeOnly(1, 2, 3, 0, 4));
        await CrossesAsync("datetime.datetime(2026, 1, 2, 3, 4, 5, 6)", new DateTime(2026, 1, 2, 3, 4, 5, 0, 6));
        await CrossesAsync("datetime.timedelta(days=400, microseconds=1)", TimeSpan.FromDays(400, microseconds: 1));
        await CrossesAsync("datetime.timedelta(days=-1, seconds=86399)", TimeSpan.FromSeconds(-1));
        await CrossesAsync("UUID('ffffffff-ffff-ffff-ffff-ffffffffffff')", Guid.AllBitsSet);
        await CrossesAsync("9223372036854775807", long.MaxValue);
        await CrossesAsync("1000000000000000000000000000001", BigInteger.Pow(10, 30) + 1);
        await CrossesAsync("2.0", 2.0);
        await CrossesAsync("'Green'", Colour.Green);
        await CrossesAsync(
            "{'unitPrice': Decimal('2.50'), 'due': datetime.date(2026, 1, 1)}", new Line(2.50m, new(2026, 1, 1)));
    }

    public static async Task RandomValuesComeBackEqual()
    {
        var random = new Random(1);
        int Letter() => random.Next(2) == 0 ? random.Next(0x100) : random.Next(0xE000, 0x110000);
        var sent = Enumerable.Range(0, 300).Select(_ => new Sample(
            string.Concat(Enumerable.Range(0, 8).Select(_ => char.ConvertFromUtf32(Letter()))),
            new decimal(random.Next(), random.Next(), random.Next(), random.Next(2) == 0, (byte)random.Next(29)),
            Math.ScaleB(random.NextDouble() - 0.5, random.Next(-1000, 1000)),
            random.NextInt64(long.MinValue, long.MaxValue),
            TimeSpan.FromMicroseconds(random.NextInt64(-1L << 50, 1L << 50)),
            new DateTimeOffset(
                random.NextInt64(1L << 50, 1L << 57) * 10, TimeSpan.FromMinutes(random.Next(-800, 800))))).ToArray();
        Tool[] tools =
            [Tool.Create("give", () => sent), Tool.Create("same", (Sample[] samples) => samples.SequenceEqual(sent))];
        Equal("True", await EvaluateAsync("await same(samples=await give())", tools));
    }

    public static async Task AnswersWithoutASchemaArePlain()
    {
        var untyped = new Dictionary<string, object>
        {
            ["Price"] = 1.5m,
            ["long"] = 0.12345678901234567890m,
            ["whole"] = 2.0,
            ["in"] = new[] { 2.5m },
        };
        Equal(
            "{'Price': 1.5, 'long': '0.12345678901234567890', 'whole': 2.0, 'in': [2.5]}",
            await EvaluateAsync("await f()", Tool.Create("f", () => untyped)));
        Equal(
            "[inf, nan]",
            await EvaluateAsync("await f()", Tool.Create("f", () => new[] { double.PositiveInfinity, double.NaN })));
    }

    public static async Task TheCultureChangesNoValue()
    {
        var culture = (CultureInfo)CultureInfo.InvariantCulture.Clone();
        (culture.NumberFormat.NumberDecimalSeparator, culture.NumberFormat.NegativeSign) = (",", "~");
        CultureInfo.CurrentCulture = culture;
        await CrossesAsync("Decimal('-1.5')", -1.5m);
        await CrossesAsync("-1.5", -1.5);
    }

    public static async Task EachKindOfFunctionIsAwaited()
    {
        Tool[] tools =
        [
            Tool.Create("a", async () => await Task.Run(() => 1)), Tool.Create("b", () => ValueTask.FromResult(2)),
            Tool.Create(
                "c", () => Task.Delay(1)), Tool.Create("d", () => ValueTask.CompletedTask), Tool.Create("e", () => { }),
            Tool.Create("f", new Func<int>("abc".Count<char>)),
        ];
        Equal(
            "[1, 2, None, None, None, 3]",
            await EvaluateAsync("await asyncio.gather(a(), b(), c(), d(), e(), f())", tools));
    }

    public static async Task TheStubShowsTheSignature()
    {
        [Description("Finds lines.")]
        static Task<Line?> Find(
            [Description("what to look for")] string query,
            CancellationToken token,
            string? shop = null,
            int limit = 5) =>
            Task.FromResult<Line?>(null);
        var stub = (await Shared.Runner.DescribeAsync(new() { Tools = [Tool.Create("find", Find)] })).Description;
        string[] types = ["query: str", "shop: str | None = None", "limit: int = 5", "unitPrice: Decimal"];
        Array.ForEach([.. types, "Finds lines.", "what to look for", "in euros"], part => Has(part, stub));
        Lacks("token", stub);
    }

    public static async Task DefaultsApply()
    {
        static string Show(int n = 5, Colour? colour = Colour.Green, string? text = null, Guid id = default) =>
            $"{n} {colour} {text} {id == Guid.Empty}";
        var tool = Tool.Create("f", Show);
        Equal("'5 Green  True'", await EvaluateAsync("await f()", tool));
        Equal("'2  a True'", await EvaluateAsync("await f(n=2.0, colour=None, text='a')", tool));
    }

    public static async Task ATypeMayReferToItself()
    {
        static int Size(Tree tree) => 1 + tree.Children.Sum(Size);
        var tool = Tool.Create("size", (int times, Tree tree) => times * Size(tree));
        Equal(
            "6",
            await EvaluateAsync("await size(times=2, tree={'children': [{'children': [{'children': []}]}]})", tool));
        const string Unfit = "await size(times=2, tree={'children': [{'children': [{'children': len('a')}]}]})";
        Has("array", await EvaluateAsync(Unfit, tool));
    }

    public static async Task WhatASubclassAddsStaysHidden()
    {
        var line = new SecretLine("hunter2");
        Has("hunter2", await EvaluateAsync("await f()", Tool.Create("f", () => line)));
        Equal("['due', 'unitPrice']", await EvaluateAsync("sorted(await f())", Tool.Create("f", Line () => line)));
    }

    public static async Task NobodyIsAskedAboutArgumentsThatDoNotConvert()
    {
        var asked = 0;
        await using var runner = new Runner(Options with
        {
            Settings = PerCall,
            Tools = [Tool.Create("pay", (int[] cents) => cents.Sum(), requiresApproval: true)],
            Approve = (_, _) => Task.FromResult<Approval>(++asked > 0),
        });
        Has("the argument cents[1] does not fit", (await runner.RunAsync("await pay(cents=[1, 2**40])")).Text);
        Equal(0, asked);
        Equal(3, (await runner.RunAsync("await pay(cents=[1, 2])")).ResultAs<int>());
        Equal(1, asked);
    }

    public static async Task AVastExponentIsRefused()
    {
        var tool = Tool.Create("f", (BigInteger n) => n.IsEven);
        Equal<object?>(true, await tool.Call(JsonElement.Parse("""{"n":1e18}"""), default));
        await ThrowsAsync<ToolException>(
            "does not fit", () => tool.Call(JsonElement.Parse("""{"n":1e999999999}"""), default).AsTask());
    }

    public static async Task TypesThatCannotCrossAreRefusedEarly()
    {
        await ThrowsAsync<ArgumentException>("Stream", () => _ = Tool.Create("f", (Stream data) => 1));
        await ThrowsAsync<ArgumentException>("Func", () => _ = Tool.Create("f", () => new Func<int>(() => 1)));
        await ThrowsAsync<ArgumentException>("Int32&", () => _ = Tool.Create("f", (ref int n) => n));
        await ThrowsAsync<ArgumentException>(
            "async void", () => _ = Tool.Create("f", new Action(async () => await Task.Yield())));
    }

    public static async Task AnExceptionIsLoggedAndToldOnlyOnRequest()
    {
        var tool = Tool.Create("leak", void () => throw new IOException("key=swordfish"));
        var told = await EvaluateAsync("await leak()", tool);
        Has("IOException", told);
        Lacks("swordfish", told);
        Check(Logged.Contains("the tool leak failed: key=swordfish"));
        await using var detailed =
            new Runner(new() { IncludeDetailedErrors = true, Tools = [tool], Log = (_, _) => throw new IOException() });
        Has("IOException: key=swordfish", (await detailed.RunAsync("await leak()")).Text);
    }

    public static async Task ACallPastItsLimitIsWithdrawn()
    {
        var withdrawn = new TaskCompletionSource();
        var tool = Tool.Create(
            "slow", (CancellationToken token) => { token.Register(withdrawn.SetResult); return withdrawn.Task; });
        Has("slow", await EvaluateAsync("await slow()", tool with { Timeout = TimeSpan.FromSeconds(0.5) }));
        await withdrawn.Task;
    }

    public static async Task ToolsSeeTheirOwnCallersContext()
    {
        var tenant = new AsyncLocal<int>();
        var options = new RunOptions { Tools = [Tool.Create("tenant", () => tenant.Value)] };
        await Task.WhenAll(Enumerable.Range(1, 20).Select(async number =>
        {
            tenant.Value = number;
            Equal(number, (await Shared.Runner.RunAsync("await tenant()", options)).ResultAs<int>());
        }));
    }

    public static async Task ToolsAndCallersMayBlockOnOtherRuns()
    {
        // Deeper than the client has threads of its own.
        static int Depth(int n) => n == 0 ? 0 : 1 + Shared.Runner
            .RunAsync($"await depth(n={n - 1})", new() { Tools = [Tool.Create("depth", Depth)] })
            .Result.ResultAs<int>();
        await Shared.Runner.RunAsync("1");
        Equal(3, Depth(3));
    }

    public static async Task AToolThatBlocksHoldsUpNoOutcome()
    {
        using var released = new ManualResetEventSlim();
        var (began, ended) = (new TaskCompletionSource(), new TaskCompletionSource());
        using var cancellation = new CancellationTokenSource();
        void Block()
        {
            began.SetResult();
            released.Wait();
            ended.SetResult();
        }

        var options = new RunOptions { Tools = [Tool.Create("block", Block)] };
        var run = Shared.Runner.RunAsync("await block()", options, cancellation.Token);
        await began.Task.ConfigureAwait(ConfigureAwaitOptions.ForceYielding);
        cancellation.Cancel();
        var outcome = (await ThrowsAsync<RunCanceledException>("cancelled", () => run)).Outcome;
        Equal(new ToolCall("block", Status.Cancelled), outcome!.ToolCalls.Single());
        released.Set();
        await ended.Task;
    }

    public static async Task AChangedListOfToolsIsDeclaredAgain()
    {
        List<Tool> tools = [Tool.Create("f", () => 1)];
        var options = new RunOptions { Tools = tools };
        Equal(1, (await Shared.Runner.RunAsync("await f()", options)).ResultAs<int>());
        tools[0] = tools[0] with { RequiresApproval = true };
        Equal(Status.NotApproved, (await Shared.Runner.RunAsync("await f()", options)).Status);
        tools.Add(tools[0]);
        await ThrowsAsync<InvalidRequestException>("\"f\"", () => Shared.Runner.RunAsync("1", options));
    }

    public static async Task AnAnswerThatIsTooLongFailsOnlyItsCall()
    {
        var told = await EvaluateAsync("await f()", Tool.Create("f", () => new string('x', 30 << 20)));
        Has("too large", told);
        Has("would repeat what it did", told);
        Equal("1", await EvaluateAsync("1"));
    }

    /// <summary>Checks a value's way in and its way out.</summary>
    private static async Task CrossesAsync<T>(string python, T value)
    {
        Tool[] tools = [Tool.Create("give", () => value), Tool.Create("same", (T taken) => Equals(taken, value))];
        Equal(
            $"({python}, True)",
            await EvaluateAsync($"(await give(), await same(taken={python.Replace("datetime.", "")}))", tools));
    }

    private record Line([Description("in euros")] decimal UnitPrice, DateOnly Due);

    private sealed record SecretLine(string Password) : Line(1, default);

    private sealed record Tree(Tree[] Children);

    private sealed record Sample(
        string Text, decimal Money, double Real, long Whole, TimeSpan Span, DateTimeOffset Moment);
}
