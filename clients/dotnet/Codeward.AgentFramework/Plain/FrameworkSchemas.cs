using System.Text.Json;
using System.Text.Json.Nodes;

namespace Codeward.AgentFramework;

/// <summary>
/// The framework's schemas require a record's nullable members, but its serialiser leaves them out when they are null.
/// Unmended, a stub would promise keys that are absent, and one tool's answer could not be passed to another.
/// </summary>
internal static class FrameworkSchemas
{
    /// <summary>The parameters themselves stay required, as the framework insists on them.</summary>
    public static JsonElement OfParameters(JsonElement schema) => Mended(schema, root => root["properties"]);

    public static JsonElement OfAnswer(JsonElement schema) => Mended(schema, root => root);

    private static JsonElement Mended(JsonElement schema, Func<JsonObject, JsonNode?> part)
    {
        var root = JsonSerializer.SerializeToNode(schema) as JsonObject ?? [];
        MakeNullableOptional(part(root));
        return JsonSerializer.SerializeToElement(root);
    }

    private static bool TakesNull(JsonNode? schema) =>
        (schema as JsonObject)?["type"] is JsonArray types && types.Any(type => $"{type}" == "null");

    private static void MakeNullableOptional(JsonNode? node)
    {
        if (node is JsonObject && node["required"] is JsonArray required && node["properties"] is JsonObject members)
        {
            required.RemoveAll(name => TakesNull(members[$"{name}"]));
        }

        foreach (var child in (node as JsonObject)?.Select(member => member.Value) ?? node as JsonArray ?? [])
        {
            MakeNullableOptional(child);
        }
    }
}
