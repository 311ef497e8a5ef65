using System.Globalization;
using System.Numerics;
using System.Text.Encodings.Web;
using System.Text.Json;
using System.Text.Json.Serialization;
using System.Text.Json.Serialization.Metadata;
using System.Xml;

namespace Codeward.Tools;

/// <summary>How .NET values become JSON, and back.</summary>
internal static class Values
{
    /// <summary>Above the runner's own limit on nesting, so that its message is the one that is seen.</summary>
    public const int MaxDepth = 256;

    public static readonly JsonElement Null = JsonElement.Parse("null");

    public static readonly JsonWriterOptions Writing = new() { Encoder = JavaScriptEncoder.UnsafeRelaxedJsonEscaping };

    /// <summary>For the protocol's own records.</summary>
    public static readonly JsonSerializerOptions Wire = new()
    {
        PropertyNamingPolicy = JsonNamingPolicy.SnakeCaseLower,
        DefaultIgnoreCondition = JsonIgnoreCondition.WhenWritingNull,
        Converters = { new JsonStringEnumConverter<Status>(JsonNamingPolicy.SnakeCaseLower) },
        MaxDepth = MaxDepth,
    };

    /// <summary>For schemas. The exporter can say nothing of a type that has a converter of ours.</summary>
    public static readonly JsonSerializerOptions Described = new()
    {
        TypeInfoResolver = new DefaultJsonTypeInfoResolver(),
        PropertyNamingPolicy = JsonNamingPolicy.CamelCase,
        IncludeFields = true,
        RespectRequiredConstructorParameters = true,
        UnmappedMemberHandling = JsonUnmappedMemberHandling.Disallow,
        Converters = { new JsonStringEnumConverter() },
        MaxDepth = MaxDepth,
    };

    /// <summary>For values that no schema describes, of which the code gets only what JSON has.</summary>
    public static readonly JsonSerializerOptions Untyped = new(Described)
    {
        NumberHandling = JsonNumberHandling.AllowNamedFloatingPointLiterals,
        Converters =
        {
            new DecimalConverter(alwaysText: false), new DurationConverter(), new FloatConverter(),
            new Whole<BigInteger>(),
        },
    };

    /// <summary>For values that have a schema.</summary>
    public static readonly JsonSerializerOptions Typed = new(Described)
    {
        NumberHandling = JsonNumberHandling.AllowNamedFloatingPointLiterals,
        Converters =
        {
            new DecimalConverter(alwaysText: true), new DurationConverter(), new FloatConverter(),
            new Whole<BigInteger>(), new Whole<int>(), new Whole<long>(), new UntypedConverter(),
        },
    };

    private static string NumberText(ref Utf8JsonReader reader) =>
        reader.TokenType == JsonTokenType.Number
            ? JsonElement.ParseValue(ref reader).GetRawText()
            : throw new JsonException();

    /// <summary>Takes <c>2.0</c> for an integer, as JSON Schema does.</summary>
    private sealed class Whole<T> : JsonConverter<T>
        where T : IBinaryInteger<T>
    {
        public override T Read(ref Utf8JsonReader reader, Type typeToConvert, JsonSerializerOptions options)
        {
            // An exponent past a float's would let a few bytes ask for a vast BigInteger.
            var text = NumberText(ref reader);
            var isVast = text.AsSpan().ContainsAny('e', 'E') && !double.IsFinite(reader.GetDouble());
            return !isVast && T.TryParse(text, NumberStyles.Float, CultureInfo.InvariantCulture, out var value)
                ? value
                : throw new JsonException();
        }

        public override void Write(Utf8JsonWriter writer, T value, JsonSerializerOptions options) =>
            writer.WriteRawValue(value.ToString(null, CultureInfo.InvariantCulture), skipInputValidation: true);
    }

    /// <summary>Keeps a whole <c>double</c> a float in the code, and names the values that JSON lacks.</summary>
    private sealed class FloatConverter : JsonConverter<double>
    {
        public override double Read(ref Utf8JsonReader reader, Type typeToConvert, JsonSerializerOptions options) =>
            reader.TokenType != JsonTokenType.String ? reader.GetDouble() : reader.GetString() switch
            {
                // These come only in a run's result.
                "nan" => double.NaN,
                "inf" => double.PositiveInfinity,
                "-inf" => double.NegativeInfinity,
                _ => throw new JsonException(),
            };

        public override void Write(Utf8JsonWriter writer, double value, JsonSerializerOptions options)
        {
            var text = value.ToString(CultureInfo.InvariantCulture);
            writer.WriteRawValue(
                !double.IsFinite(value) ? $"\"{text}\"" : text.AsSpan().ContainsAny('.', 'E') ? text : $"{text}.0");
        }
    }

    private sealed class DecimalConverter(bool alwaysText) : JsonConverter<decimal>
    {
        public override decimal Read(ref Utf8JsonReader reader, Type typeToConvert, JsonSerializerOptions options)
        {
            var text = reader.TokenType == JsonTokenType.String ? reader.GetString() : NumberText(ref reader);
            return decimal.TryParse(text, NumberStyles.Float, CultureInfo.InvariantCulture, out var value)
                ? value
                : throw new JsonException();
        }

        public override void Write(Utf8JsonWriter writer, decimal value, JsonSerializerOptions options)
        {
            // Converting from a double keeps 15 digits, which is as many as a float is sure to hold.
            if (alwaysText || (value.Scale > 0 && (decimal)(double)value != value))
            {
                writer.WriteStringValue(value.ToString(CultureInfo.InvariantCulture));
            }
            else
            {
                writer.WriteNumberValue(value);
            }
        }
    }

    /// <summary>ISO 8601, which is what XML Schema uses.</summary>
    private sealed class DurationConverter : JsonConverter<TimeSpan>
    {
        public override TimeSpan Read(ref Utf8JsonReader reader, Type typeToConvert, JsonSerializerOptions options)
        {
            try
            {
                return XmlConvert.ToTimeSpan(reader.GetString() ?? "");
            }
            catch (Exception error) when (error is FormatException or OverflowException)
            {
                throw new JsonException(null, error);
            }
        }

        public override void Write(Utf8JsonWriter writer, TimeSpan value, JsonSerializerOptions options) =>
            writer.WriteStringValue(XmlConvert.ToString(value));
    }

    private sealed class UntypedConverter : JsonConverter<object>
    {
        public override object Read(ref Utf8JsonReader reader, Type typeToConvert, JsonSerializerOptions options) =>
            JsonElement.ParseValue(ref reader);

        public override void Write(Utf8JsonWriter writer, object value, JsonSerializerOptions options) =>
            JsonSerializer.Serialize(writer, value, Untyped);
    }
}
