using System.Buffers;
using System.Text;
using System.Text.Json;
using Codeward.Tools;

namespace Codeward.Protocol;

/// <summary>The messages of <c>codeward serve</c>: JSON-RPC 2.0, one a line.</summary>
internal static class Messages
{
    private const int ToolFailed = -32000;
    private const int ReadBytes = 1 << 16;

    public static byte[] Cancel(long run) =>
        Encoding.UTF8.GetBytes($"{{\"jsonrpc\":\"2.0\",\"method\":\"cancel\",\"params\":{{\"run\":{run}}}}}\n");

    public static ReadOnlyMemory<byte> Result(long id, object? value, Type type, JsonSerializerOptions options) =>
        Response(id, "result", value, type, options);

    public static ReadOnlyMemory<byte> Failure(long id, string message) =>
        Response(id, "error", new { code = ToolFailed, message }, typeof(object), Values.Wire);

    public static CodewardException ExceptionOf(JsonElement error)
    {
        var message = error.GetProperty("message").GetString()!;
        return error.GetProperty("code").GetInt32() switch
        {
            -32700 or -32600 or -32602 => new InvalidRequestException(message),
            -32001 => new UnknownSessionException(message),
            -32002 => new BusyException(message),
            -32003 => new UnavailableException(message),
            -32004 => new UnknownToolsetException(message),
            -32005 => new NotPausedException(message),
            _ => new CodewardException(message),
        };
    }

    /// <summary>Each message of a stream, blocking until it is whole.</summary>
    public static IEnumerable<JsonElement> Read(Stream stream)
    {
        var (chunk, unfinished) = (new byte[ReadBytes], new ArrayBufferWriter<byte>());
        while (stream.Read(chunk) is var size and > 0)
        {
            var start = 0;
            for (int end; (end = Array.IndexOf(chunk, (byte)'\n', start, size - start)) >= 0; start = end + 1)
            {
                unfinished.Write(chunk.AsSpan(start..end));
                yield return JsonElement.Parse(
                    unfinished.WrittenSpan, new JsonDocumentOptions { MaxDepth = Values.MaxDepth });
                unfinished = unfinished.Capacity > ReadBytes ? new() : unfinished;
                unfinished.ResetWrittenCount();
            }

            unfinished.Write(chunk.AsSpan(start..size));
        }
    }

    // The id comes first, so that an answer that is too long fails only its own call.
    private static ReadOnlyMemory<byte> Response(
        long id, string key, object? value, Type type, JsonSerializerOptions options)
    {
        var line = new ArrayBufferWriter<byte>();
        using (var writer = new Utf8JsonWriter(line, Values.Writing))
        {
            writer.WriteStartObject();
            writer.WriteString("jsonrpc", "2.0");
            writer.WriteNumber("id", id);
            writer.WritePropertyName(key);
            JsonSerializer.Serialize(writer, value, type, options);
            writer.WriteEndObject();
        }

        line.Write("\n"u8);
        return line.WrittenMemory;
    }
}
