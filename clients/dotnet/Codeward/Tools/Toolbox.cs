using System.Security.Cryptography;
using System.Text;
using System.Text.Json;

namespace Codeward.Tools;

/// <summary>The tools of one request, and the parameters that declare them.</summary>
internal sealed class Toolbox
{
    public static readonly Toolbox Empty = new([]);

    // Longer declarations take more time to send and read than a small run does.
    private const int InlineBytes = 4096;

    private readonly Tool[] _tools;
    private readonly Dictionary<string, Tool> _byName = [];

    private Toolbox(Tool[] tools)
    {
        _tools = tools;
        if (tools.Length == 0)
        {
            return;
        }

        // The runner refuses two tools of one name.
        Array.ForEach(tools, tool => _byName[tool.Name] = tool);
        var declared = JsonSerializer.SerializeToUtf8Bytes(tools.Select(Declare), Values.Wire);
        Reference = Declaration = [.. "\"tools\":"u8, .. declared];
        if (declared.Length > InlineBytes)
        {
            Reference = Encoding.UTF8.GetBytes($"\"toolset\":\"{Convert.ToHexString(SHA256.HashData(declared))}\"");
            Declaration = [.. Reference, .. ","u8, .. Declaration];
        }
    }

    /// <summary>Members of a request's parameters that declare every tool.</summary>
    public byte[] Declaration { get; } = [];

    /// <summary>
    /// The same, or for many tools only a name. A runner that does not know it asks for the declaration.
    /// </summary>
    public byte[] Reference { get; } = [];

    public Tool this[string name] => _byName[name];

    /// <summary>This toolbox if it holds just these tools, and otherwise a new one.</summary>
    public Toolbox Holding(IReadOnlyList<Tool> tools) =>
        _tools.SequenceEqual<Tool>(tools, ReferenceEqualityComparer.Instance) ? this : new([.. tools]);

    private static object Declare(Tool tool) => new
    {
        tool.Name,
        tool.Description,
        tool.InputSchema,
        tool.OutputSchema,
        RequiresApproval = tool.RequiresApproval ? true : (bool?)null,
        ChecksArguments = tool.CheckArguments is not null ? true : (bool?)null,
        TimeoutSeconds = tool.Timeout?.TotalSeconds,
    };
}
