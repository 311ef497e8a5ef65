using System.Text.Json;
using Microsoft.Extensions.AI;

namespace Codeward.AgentFramework;

/// <summary>
/// An <c>execute_code</c> function to give an agent directly, in place of <c>LocalExecuteCodeFunction</c>. Its runner
/// starts at first use, which may be the first reading of its description.
/// </summary>
public sealed class CodewardExecuteCodeFunction : AIFunction, IDisposable, IAsyncDisposable
{
    private readonly Sandbox _sandbox;
    private readonly Offer _offer;
    private readonly ApprovalRequiredAIFunction? _approvalMarker;

    /// <summary>A function whose code runs in this interpreter.</summary>
    public CodewardExecuteCodeFunction(string pythonExecutablePath, LocalCodeActProviderOptions? options = null)
    {
        _sandbox = new Sandbox(pythonExecutablePath, options ??= new());
        _offer = new Offer(_sandbox, [.. (options.Tools ?? []).OfType<AIFunction>().Select(Offer.Declare)]);
        _approvalMarker = _offer.NeedsApproval ? new(this) : null;
    }

    /// <inheritdoc/>
    public override string Name => Offer.ExecuteCodeName;

    /// <inheritdoc/>
    public override string Description => Described.Description;

    /// <inheritdoc/>
    public override JsonElement JsonSchema => Described.InputSchema;

    /// <summary>For the agent's instructions: the mounts, limits and rules in force.</summary>
    public string Instructions => Described.Instructions!;

    /// <summary>
    /// A second function to give the agent if there are too many tools to describe in full, or else null.
    /// </summary>
    public AIFunction? FindTools => _offer.FindTools(Described);

    // The framework reads these as properties, so the first reading has to block.
    private ToolDescription Described => field ??= _offer.DescribeAsync(default).GetAwaiter().GetResult();

    /// <summary>
    /// Also gives an <see cref="ApprovalRequiredAIFunction"/> if a person must be asked, which is how the framework
    /// finds out.
    /// </summary>
    public override object? GetService(Type serviceType, object? serviceKey = null) =>
        serviceType == typeof(ApprovalRequiredAIFunction) && serviceKey is null
            ? _approvalMarker
            : base.GetService(serviceType, serviceKey);

    /// <summary>Cancels any runs, and ends the runner.</summary>
    public void Dispose() => _sandbox.Dispose();

    /// <inheritdoc cref="Dispose"/>
    public ValueTask DisposeAsync() => _sandbox.DisposeAsync();

    /// <inheritdoc/>
    protected override ValueTask<object?> InvokeCoreAsync(
        AIFunctionArguments arguments, CancellationToken cancellationToken) =>
        _offer.ExecuteAsync(arguments, cancellationToken);
}
