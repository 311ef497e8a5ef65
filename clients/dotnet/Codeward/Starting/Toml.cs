using System.Text.Json;

namespace Codeward.Starting;

/// <summary>Writes settings as a configuration file. A null member is left out.</summary>
internal static class Toml
{
    public static string Document(JsonElement table) => string.Concat(Pairs(table).Select(pair => pair + "\n"));

    private static IEnumerable<string> Pairs(JsonElement table) => table.EnumerateObject()
        .Where(member => member.Value.ValueKind != JsonValueKind.Null)
        .Select(member => $"{Quoted(member.Name)} = {Value(member.Value)}");

    private static string Value(JsonElement value) => value.ValueKind switch
    {
        JsonValueKind.Object => $"{{{string.Join(", ", Pairs(value))}}}",
        JsonValueKind.Array => $"[{string.Join(", ", value.EnumerateArray().Select(Value))}]",
        JsonValueKind.String => Quoted(value.GetString()!),
        _ => value.GetRawText(),
    };

    private static string Quoted(string text) => $"\"{string.Concat(text.Select(Escaped))}\"";

    private static string Escaped(char it) => char.IsControl(it) || it is '"' or '\\' ? $"\\u{(int)it:X4}" : $"{it}";
}
