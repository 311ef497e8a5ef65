using System.Buffers;
using System.Collections;
using System.Diagnostics;
using System.Text;
using System.Text.Json;
using Codeward.Tools;

namespace Codeward.Protocol;

/// <summary>A method and its parameters. It owns any temporary files that they name.</summary>
internal sealed class Request : IDisposable
{
    // More content than this goes to the runner by way of temporary files.
    private const int InlineFileBytes = 1 << 20;

    private readonly string _method;
    private readonly ArrayBufferWriter<byte> _parameters = new();
    private readonly Utf8JsonWriter _writer;
    private readonly List<string> _temporary = [];

    public Request(string method)
    {
        _method = method;
        _writer = new Utf8JsonWriter(_parameters, Values.Writing);
        _writer.WriteStartObject();
    }

    /// <summary>Whether a runner may have read it.</summary>
    public bool WasSent { get; private set; }

    public Request Add(string key, string? text)
    {
        if (text is not null)
        {
            _writer.WriteString(key, text);
        }

        return this;
    }

    public Request AddValue<T>(string key, T? value)
    {
        if (value is not null)
        {
            _writer.WritePropertyName(key);
            JsonSerializer.Serialize(_writer, value, Values.Wire);
        }

        return this;
    }

    /// <summary>Adds what only <c>execute</c> takes.</summary>
    public Request AddRun(RunOptions options) => AddValue("labels", options.Labels)
        .AddValue("timeout_seconds", options.Timeout?.TotalSeconds)
        .Add("output_folder", options.OutputFolder is { } folder ? Path.GetFullPath(folder) : null)
        .AddFlag("end_session", options.EndSession)
        .AddFlag("pause", options.Pause == true);

    /// <summary>Adds how the caller follows a run: by its output, and in a trace.</summary>
    public Request AddFollowing(RunOptions options, Callbacks callbacks)
    {
        var current = Activity.Current is { IdFormat: ActivityIdFormat.W3C } activity ? activity.Id : null;
        return AddFlag("stream", callbacks.OnOutput is not null).Add("traceparent", options.TraceParent ?? current);
    }

    /// <summary>Adds the profile, mounts, inputs and files.</summary>
    public Request AddGiven(RunOptions options)
    {
        Add("profile", options.Profile);
        AddValue("mounts", options.Mounts?.Select(mount => mount with { Host = Path.GetFullPath(mount.Host) }));
        if (options.Inputs is { } inputs)
        {
            AddInputs(inputs);
        }

        if (options.Files is { } files)
        {
            AddFiles(files);
        }

        return this;
    }

    /// <summary>The line to send, with further members of the parameters.</summary>
    public byte[] Line(long id, ReadOnlySpan<byte> members)
    {
        WasSent = true;
        _writer.Flush();
        var head = Encoding.UTF8.GetBytes($"{{\"jsonrpc\":\"2.0\",\"id\":{id},\"method\":\"{_method}\",\"params\":");
        var comma = _parameters.WrittenCount > 1 && !members.IsEmpty ? ","u8 : [];
        return [.. head, .. _parameters.WrittenSpan, .. comma, .. members, .. "}}\n"u8];
    }

    // The writer holds only memory, and a request whose caller has left may still be sent again.
    public void Dispose() => _temporary.ForEach(File.Delete);

    private Request AddFlag(string key, bool isSet) => isSet ? AddValue(key, true) : this;

    private void AddInputs(object inputs)
    {
        // The members of an object are the code's variables, so no naming policy may touch them.
        var variables = inputs is IEnumerable or JsonElement
            ? inputs
            : inputs.GetType().GetProperties().ToDictionary(it => it.Name, it => it.GetValue(inputs));
        try
        {
            _writer.WritePropertyName("inputs");
            JsonSerializer.Serialize(_writer, variables, Values.Untyped);
        }
        catch (Exception error) when (error is JsonException or NotSupportedException)
        {
            throw new InvalidRequestException($"the inputs are not JSON: {error.Message}", error);
        }
    }

    private void AddFiles(IReadOnlyList<InputFile> files)
    {
        var room = InlineFileBytes;
        _writer.WriteStartArray("files");
        try
        {
            foreach (var file in files)
            {
                _writer.WriteStartObject();
                _writer.WriteString("path", file.Path);
                if (file.Host is null && file.Data.Length <= room)
                {
                    room -= file.Data.Length;
                    _writer.WriteBase64String("data", file.Data.Span);
                }
                else
                {
                    _writer.WriteString("host", file.Host ?? Spill(file.Data.Span));
                }

                _writer.WriteEndObject();
            }
        }
        catch
        {
            Dispose();
            throw;
        }

        _writer.WriteEndArray();
    }

    private string Spill(ReadOnlySpan<byte> data)
    {
        _temporary.Add(Path.GetTempFileName());
        File.WriteAllBytes(_temporary[^1], data);
        return _temporary[^1];
    }
}
