using System.ComponentModel;
using System.Numerics;
using System.Reflection;
using System.Text.Json.Nodes;
using System.Text.Json.Schema;

namespace Codeward.Tools;

/// <summary>JSON Schemas of .NET types, as <see cref="Values.Typed"/> reads and writes them.</summary>
internal static class Schemas
{
    public static JsonObject OfArgument(NullabilityInfo type, string name) =>
        Of(type, $"#/properties/{name}", isArgument: true);

    public static JsonObject OfAnswer(NullabilityInfo type) => Of(type, "#", isArgument: false);

    public static bool TakesNull(Type type) => !type.IsValueType || Nullable.GetUnderlyingType(type) is not null;

    /// <summary>Adds the description that a parameter or member has, if any.</summary>
    public static void Describe(JsonObject schema, ICustomAttributeProvider? source)
    {
        if (source?.GetCustomAttributes(typeof(DescriptionAttribute), true) is [DescriptionAttribute found, ..])
        {
            schema["description"] = found.Description;
        }
    }

    private static JsonObject Of(NullabilityInfo type, string place, bool isArgument)
    {
        if (type.Type.IsByRef || type.Type.IsByRefLike || type.Type.IsPointer)
        {
            throw Unfit(type.Type);
        }

        var schema = AsObject(Values.Described.GetJsonSchemaAsNode(type.Type, new()
        {
            TreatNullObliviousAsNonNullable = true,
            TransformSchemaNode = (context, node) => Refine(context, node, place, isArgument),
        }));
        if (!type.Type.IsValueType && type.ReadState == NullabilityState.Nullable && schema["type"] is JsonValue only)
        {
            schema["type"] = new JsonArray(only.GetValue<string>(), "null");
        }

        return schema;
    }

    private static JsonObject Refine(JsonSchemaExporterContext context, JsonNode node, string place, bool isArgument)
    {
        var type = Nullable.GetUnderlyingType(context.TypeInfo.Type) ?? context.TypeInfo.Type;
        var schema = AsObject(node);
        if (schema.ContainsKey("not") || type.IsAssignableTo(typeof(Stream)) || type.IsAssignableTo(typeof(Task)))
        {
            throw Unfit(type);
        }

        // The exporter takes each type for the root of its schema.
        if (schema["$ref"]?.GetValue<string>() is { } reference)
        {
            schema["$ref"] = place + reference[1..];
        }

        string[] orNull = type == context.TypeInfo.Type ? [] : ["null"];
        if (type == typeof(decimal))
        {
            schema = Typed(isArgument ? ["string", "number", .. orNull] : ["string", .. orNull]);
            schema["format"] = "decimal";
        }
        else if (type == typeof(BigInteger))
        {
            schema = Typed(["integer", .. orNull]);
        }
        else if (type == typeof(TimeSpan))
        {
            schema.Remove("pattern");
            schema.Remove("$comment");
            schema["format"] = "duration";
        }
        else if (type == typeof(byte[]) || type == typeof(Memory<byte>) || type == typeof(ReadOnlyMemory<byte>))
        {
            schema["contentEncoding"] = "base64";
        }

        // The attribute on a record's positional member belongs to the constructor's parameter.
        Describe(schema, context.PropertyInfo?.AssociatedParameter?.AttributeProvider);
        Describe(schema, context.PropertyInfo?.AttributeProvider);
        return schema;
    }

    private static JsonObject Typed(string[] types) =>
        new() { ["type"] = types is [var only] ? only : new JsonArray([.. types]) };

    // The schema of any value is `true`, which has no room for a description.
    private static JsonObject AsObject(JsonNode node) => node as JsonObject ?? [];

    private static ArgumentException Unfit(Type type) =>
        new($"A tool cannot take or return a {type}, which has no form in JSON.");
}
