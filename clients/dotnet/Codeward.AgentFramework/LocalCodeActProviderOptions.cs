using Microsoft.Extensions.AI;

namespace Codeward.AgentFramework;

public sealed partial class LocalCodeActProviderOptions
{
    /// <summary>What code may call. The model cannot call these directly, unless the agent has them too.</summary>
    public IEnumerable<AIFunction>? Tools { get; set; }
}
