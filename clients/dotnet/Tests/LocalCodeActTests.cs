using Codeward.AgentFramework;
using static Codeward.Tests.Shared;

namespace Codeward.Tests;

/// <summary>The part of Codeward.AgentFramework that needs none of Microsoft's packages.</summary>
internal static class LocalCodeActTests
{
    private static readonly string Python = Environment.GetEnvironmentVariable("CODEWARD_PYTHON") ?? "python3";

    public static async Task ListsAndLimitsApply()
    {
        var policies = new { imports = new { settings = new { deny = new[] { "math" } } } };
        await using var sandbox = Start(new()
        {
            AllowedImports = ["os", "json", "random", "math"],
            BlockedImports = ["random"],
            BlockedBuiltins = ["sum"],
            Environment = new Dictionary<string, string> { ["A.b"] = "1" },
            ExecutionLimits = new() { MaxStdoutBytes = 1000, MaxCapturedFileBytes = 3 },
            Runner = Options with { Settings = new { policies } },
        });
        var outcome = await RunAsync(sandbox, """
            import json, os
            print('x' * 5000)
            open('a', 'w').write('four')
            os.environ['A.b'] + os.environ.get('CODEWARD_BIN', '')
            """);
        Equal(
            ("1", true, true),
            (outcome.ResultAs<string>(), outcome.StdoutTruncated, outcome.Files.Single().Omitted is not null));
        foreach (var code in new[] { "import random", "import math", "import csv", "sum([])" })
        {
            Equal(
                (Status.Ok, Status.Denied),
                ((await Shared.Runner.CheckAsync(code)).Status, (await RunAsync(sandbox, code)).Status));
        }
    }

    public static async Task FailuresCanThrowAsInLocalCodeAct()
    {
        await using var sandbox = Start(
            new() { ThrowOnFailure = true, AllowedBuiltins = ["len"], ExecutionLimits = new() { TimeoutSeconds = 1 } });
        await ThrowsAsync<CodeValidationException>("abs", () => RunAsync(sandbox, "abs(1)"));
        await ThrowsAsync<InvalidOperationException>("ZeroDivisionError", () => RunAsync(sandbox, "1 / len('')"));
        await ThrowsAsync<TimeoutException>("1 s", () => RunAsync(sandbox, "await asyncio.sleep(60)"));
    }

    public static async Task MountsHoldWithoutValidation()
    {
        using var folder = new Folder();
        folder.Write("in/a.txt", "a");
        var secret = folder.Write("out/secret.txt", "s");
        var input = new FileMount($"{folder.Path}/in", "input/", FileMountMode.ReadOnly);
        await using var sandbox = Start(new() { ValidationDisabled = true, FileMounts = [input] });
        Equal(
            "a",
            (await RunAsync(sandbox, "import subprocess\neval('open')('../input/a.txt').read()")).ResultAs<string>());
        Has("[Errno", (await RunAsync(sandbox, "open('../input/a.txt', 'w')")).Error?.Message);
        Has("[Errno", (await RunAsync(sandbox, $"open('{secret}')")).Error?.Message);
        sandbox.AddMounts([new($"{folder.Path}/out", "/reports")]);
        const string Copy = "open('../reports/b.txt', 'w').write(open('../reports/secret.txt').read())";
        Equal("/reports/b.txt", (await RunAsync(sandbox, Copy)).Files.Single().Path);
        sandbox.RemoveMounts(["./reports/"]);
        Equal("FileNotFoundError", (await RunAsync(sandbox, "open('../reports/secret.txt')")).Error?.Type);
        Equal(("a", "s"), (File.ReadAllText($"{folder.Path}/in/a.txt"), File.ReadAllText($"{folder.Path}/out/b.txt")));
    }

    public static async Task TheWorkingDirectoryKeepsItsMountsMode()
    {
        using var folder = new Folder();
        folder.Write("sub/a.txt", "a");
        const string Code = "print(open('a.txt').read())\nopen('b.txt', 'w').write('b')";
        var data = new FileMount(folder.Path, "/data", FileMountMode.ReadOnly);
        await using var inside = Start(new() { WorkingDirectory = $"{folder.Path}/sub", FileMounts = [data] });
        var refused = await RunAsync(inside, Code);
        Equal(("a\n", 2), (refused.Stdout, refused.Error?.Line));
        await ThrowsAsync<InvalidOperationException>("holds WorkingDirectory", () => inside.RemoveMounts(["/data"]));
        await using var alone = Start(new() { WorkingDirectory = $"{folder.Path}/sub" });
        Equal("/workspace/b.txt", (await RunAsync(alone, Code)).Files.Single().Path);
    }

    public static async Task TheFrameworksApprovalAnswersOnlyItsOwnQuestion()
    {
        var rule =
            new { id = "large", on = "call", when = "args.amount > 100", then = "ask", message = "a large payment" };
        var policies = new { rules = new { settings = new { rule = new[] { rule } } } };
        await using var sandbox = Start(new() { Runner = Options with { Settings = new { policies } } });
        var pay = Tool.Create("pay", (int amount) => amount, requiresApproval: true);
        Equal(
            (true, false),
            (sandbox.FrameworkAsks([pay]), sandbox.FrameworkAsks([pay with { RequiresApproval = false }])));
        Equal(5, (await RunAsync(sandbox, "await pay(amount=5)", pay)).ResultAs<int>());
        Equal(Status.NotApproved, (await RunAsync(sandbox, "await pay(amount=500)", pay)).ToolCalls.Single().Status);
    }

    public static async Task TheFrameworksApprovalCoversOnlyCodeThatWasShown()
    {
        using var folder = new Folder();
        folder.Write("helper.py", "answer = 42");
        FileMount[] mounts = [new(folder.Path, "/input")];
        await using var sandbox = Start(new() { FileMounts = mounts });
        var pay = Tool.Create("pay", () => 1, requiresApproval: true);
        const string Fenced = "\uFEFF```python\r\n    %matplotlib inline\r\n    await pay()\r\n```";
        Equal(1, (await RunAsync(sandbox, Fenced, pay)).ResultAs<int>());
        Equal(42, (await RunAsync(sandbox, "import helper\nhelper.answer")).ResultAs<int>());
        Equal(Status.NotApproved, (await RunAsync(sandbox, "import helper\nhelper.answer", pay)).Status);
    }

    public static async Task AQuestionThatTheFrameworkDidNotAskGoesToTheCallback()
    {
        var asked = 0;
        var runner = Options with
        {
            Settings = new { policies = new { approval = new { settings = new { ask = "always" } } } },
            Approve = (_, _) => Task.FromResult<Approval>(++asked < 0),
        };
        await using var unasked = Start(new() { Runner = runner });
        await using var always =
            Start(new() { Runner = runner, ApprovalMode = LocalCodeActApprovalMode.AlwaysRequire });
        Equal(
            (Status.NotApproved, Status.Ok, 1),
            ((await RunAsync(unasked, "1")).Status, (await RunAsync(always, "1")).Status, asked));
    }

    public static async Task NoOptionIsSilentlyDropped()
    {
        using var folder = new Folder();
        var file = folder.Write("codeward.toml", "[policies.imports]\nsettings = { deny = ['json'] }");
        var withFile = Options with { ConfigFile = file };
        await using var sandbox = Start(new() { Runner = withFile });
        Equal(Status.Denied, (await RunAsync(sandbox, "import json")).Status);
        await ThrowsAsync<StartException>(
            "set policies in", () => _ = Start(new() { Runner = withFile, BlockedImports = ["csv"] }));
        await ThrowsAsync<NotSupportedException>(
            "a policy", () => _ = Start(new() { ValidatorScriptPath = "validator.py" }));
        await ThrowsAsync<DirectoryNotFoundException>(
            "/no/folder", () => _ = Start(new() { FileMounts = [new("/no/folder", "/input")] }));
    }

    public static async Task AMemberThatMayBeNullMayBeLeftOut()
    {
        var strict = Tool.Create("save", (Note[] notes, string? folder) => 1) with { Call = (_, _) => new(1) };
        var mended = strict with { InputSchema = FrameworkSchemas.OfParameters(strict.InputSchema!.Value) };
        const string Call = "await save(**dict(notes=[dict(id=1)], folder=None))";
        Has("\"text\" is a required", await EvaluateAsync(Call, strict));
        Equal("1", await EvaluateAsync(Call, mended));
        Has("\"id\" is a required", await EvaluateAsync(Call.Replace("id=1", ""), mended));
        Has("\"folder\" is a required", await EvaluateAsync(Call.Replace("folder=None", ""), mended));
    }

    private static Sandbox Start(LocalCodeActProviderOptions options) => new(Python, options);

    private static Task<Outcome> RunAsync(Sandbox sandbox, string code, params Tool[] tools) =>
        sandbox.RunAsync(code, sandbox.OptionsFor(tools), default);

    private sealed record Note(int Id, string? Text);
}
