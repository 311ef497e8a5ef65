using System.Text.Json;
using Microsoft.Extensions.AI;

namespace Codeward.AgentFramework;

/// <summary>The tools and mounts of one moment, as the framework's functions. Later changes do not reach it.</summary>
internal sealed class Offer(Sandbox sandbox, IReadOnlyList<Tool> tools)
{
    public const string ExecuteCodeName = "execute_code";

    // Those of the execute_code call within which a tool runs.
    private static readonly AsyncLocal<AIFunctionArguments?> Outer = new();

    private readonly RunOptions _options = sandbox.OptionsFor(tools);

    public bool NeedsApproval => sandbox.FrameworkAsks(tools);

    /// <summary>A function of the framework, as a tool that code can call.</summary>
    public static Tool Declare(AIFunction function) => new(function.Name, Calling(function))
    {
        Description = function.Description,
        InputSchema = FrameworkSchemas.OfParameters(function.JsonSchema),
        OutputSchema = function.ReturnJsonSchema is { } returned ? FrameworkSchemas.OfAnswer(returned) : null,
        RequiresApproval = function.GetService<ApprovalRequiredAIFunction>() is not null,
        SerializerOptions = function.JsonSerializerOptions,
    };

    public Task<ToolDescription> DescribeAsync(CancellationToken token) =>
        sandbox.Runner.DescribeAsync(_options, token);

    public AIFunction ExecuteCode(ToolDescription described) => new Described(ExecuteCodeName, described, ExecuteAsync);

    public AIFunction? FindTools(ToolDescription described) =>
        described.FindTools is { } search ? new Described("find_tools", search, FindToolsAsync) : null;

    public async ValueTask<object?> ExecuteAsync(AIFunctionArguments arguments, CancellationToken token)
    {
        Outer.Value = arguments;
        var outcome = await sandbox.RunAsync(Text(arguments, "code"), _options, token).ConfigureAwait(false);
        List<AIContent> contents = [new TextContent(outcome.Text)];
        if (!outcome.Ok)
        {
            var status = outcome.Json.GetProperty("status").GetString();
            contents.Add(new ErrorContent("Execution error") { ErrorCode = status });
        }

        contents.AddRange(outcome.Files.Where(file => file.Data is not null).Select(file =>
            new DataContent(file.Data, file.MediaType) { AdditionalProperties = new() { ["path"] = file.Path } }));
        return contents;
    }

    private async ValueTask<object?> FindToolsAsync(AIFunctionArguments arguments, CancellationToken token) =>
        await sandbox.Runner.FindToolsAsync(Text(arguments, "query"), _options, token).ConfigureAwait(false);

    private static Func<JsonElement, CancellationToken, ValueTask<object?>> Calling(AIFunction function) =>
        (given, token) =>
        {
            var outer = Outer.Value;
            var arguments = new AIFunctionArguments { Services = outer?.Services, Context = outer?.Context };
            foreach (var member in given.EnumerateObject())
            {
                arguments[member.Name] = member.Value.ValueKind == JsonValueKind.Null ? null : member.Value;
            }

            return function.InvokeAsync(arguments, token);
        };

    // A chat client gives a string, a JsonElement or a JsonValue, and each prints as its text.
    private static string Text(AIFunctionArguments arguments, string name) =>
        arguments.GetValueOrDefault(name)?.ToString() is { } text && !string.IsNullOrWhiteSpace(text)
            ? text
            : throw new ArgumentException($"The argument {name} is missing or empty.", nameof(arguments));

    private sealed class Described(
        string name,
        ToolDescription described,
        Func<AIFunctionArguments, CancellationToken, ValueTask<object?>> call) : AIFunction
    {
        public override string Name => name;

        public override string Description => described.Description;

        public override JsonElement JsonSchema => described.InputSchema;

        protected override ValueTask<object?> InvokeCoreAsync(
            AIFunctionArguments arguments, CancellationToken cancellationToken) => call(arguments, cancellationToken);
    }
}
