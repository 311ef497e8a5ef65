using System.Collections.Concurrent;
using Microsoft.Agents.AI;
using Microsoft.Extensions.AI;

namespace Codeward.AgentFramework;

/// <summary>
/// Gives each run of an agent an <c>execute_code</c> function and the instructions for it, in place of
/// <c>LocalCodeActProvider</c>. Its runner starts at first use. A change of tools or mounts reaches later agent runs.
/// </summary>
public sealed class CodewardCodeActProvider : AIContextProvider, IDisposable, IAsyncDisposable
{
    private readonly Sandbox _sandbox;
    private readonly ConcurrentDictionary<string, (AIFunction Function, Tool Declared)> _tools = new();

    /// <summary>A provider whose code runs in this interpreter.</summary>
    public CodewardCodeActProvider(string pythonExecutablePath, LocalCodeActProviderOptions? options = null)
    {
        _sandbox = new Sandbox(pythonExecutablePath, options ??= new());
        AddTools([.. options.Tools ?? []]);
    }

    /// <summary>Lets code call these functions. One with the name of an earlier one replaces it.</summary>
    public void AddTools(params AIFunction[] tools)
    {
        foreach (var function in tools.OfType<AIFunction>())
        {
            _tools[function.Name] = (function, Offer.Declare(function));
        }
    }

    /// <summary>The functions that code can call.</summary>
    public IReadOnlyList<AIFunction> GetTools() => [.. _tools.Values.Select(tool => tool.Function)];

    /// <summary>Removes the tools of these names.</summary>
    public void RemoveTools(params string[] names) =>
        Array.ForEach([.. names.OfType<string>()], name => _tools.TryRemove(name, out _));

    /// <summary>Removes every tool.</summary>
    public void ClearTools() => _tools.Clear();

    /// <summary>Adds mounts. One with the path of an earlier one replaces it.</summary>
    public void AddFileMounts(params FileMount[] mounts) => _sandbox.AddMounts(mounts);

    /// <summary>The mounts.</summary>
    public IReadOnlyList<FileMount> GetFileMounts() => _sandbox.Mounts;

    /// <summary>Removes the mounts at these paths.</summary>
    public void RemoveFileMounts(params string[] mountPaths) => _sandbox.RemoveMounts(mountPaths);

    /// <summary>Removes every mount.</summary>
    public void ClearFileMounts() => _sandbox.RemoveMounts(_sandbox.Mounts.Select(mount => mount.MountPath));

    /// <summary>Cancels any runs, and ends the runner.</summary>
    public void Dispose() => _sandbox.Dispose();

    /// <inheritdoc cref="Dispose"/>
    public ValueTask DisposeAsync() => _sandbox.DisposeAsync();

    /// <inheritdoc/>
    protected override async ValueTask<AIContext> ProvideAIContextAsync(
        InvokingContext context, CancellationToken cancellationToken = default)
    {
        // In a fixed order, so that the same tools make the same prompt.
        var declared = _tools.Values.Select(tool => tool.Declared).OrderBy(tool => tool.Name, StringComparer.Ordinal);
        var offer = new Offer(_sandbox, [.. declared]);
        var described = await offer.DescribeAsync(cancellationToken).ConfigureAwait(false);
        var executeCode = offer.ExecuteCode(described);
        executeCode = offer.NeedsApproval ? new ApprovalRequiredAIFunction(executeCode) : executeCode;
        return new AIContext
        {
            Instructions = described.Instructions,
            Tools = offer.FindTools(described) is { } findTools ? [executeCode, findTools] : [executeCode],
        };
    }
}
