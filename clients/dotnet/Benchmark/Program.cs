// What the client adds to a run: the same programs through it, and as raw lines to the same binary.
// Usage: Benchmark BINARY [SAMPLES]
using System.Diagnostics;
using System.Globalization;
using System.Text;
using System.Text.Json;
using Codeward;

const int PauseMilliseconds = 3;
const string Small = "x = 6 * 7\nx";
const string Calling = "for n in range(20): await echo(value=n)\n42";

CultureInfo.CurrentCulture = CultureInfo.InvariantCulture;
var binary = Path.GetFullPath(args[0]);
var samples = args.Length > 1 ? int.Parse(args[1], CultureInfo.InvariantCulture) : 1000;
await using var runner = await Runner.StartAsync(new() { Binary = binary });
using var raw = new RawLines(binary);
var echo = Tool.Create("echo", (int value) => value);

Console.WriteLine("| Median, in ms | Raw lines | Client | Added |\n|---|---|---|---|");
await CompareAsync("A two-line program", Small, []);
await CompareAsync("20 tool calls in a row", Calling, [echo]);

async Task CompareAsync(string name, string code, Tool[] tools)
{
    var (line, options) = (RawLines.Execute(code, tools), new RunOptions { Tools = tools });
    List<double> rawTimes = [], clientTimes = [];

    // The two take turns, so that a busy machine slows both. The first third lets the JIT compiler finish.
    for (var sample = -samples / 2; sample < samples; sample++)
    {
        await TimeAsync(sample < 0 ? [] : rawTimes, () => new(raw.Run(line)));
        await TimeAsync(
            sample < 0 ? [] : clientTimes, async () => (await runner.RunAsync(code, options)).Result?.GetInt32() == 42);
    }

    var (without, with) = (Median(rawTimes), Median(clientTimes));
    Console.WriteLine($"| {name} | {without:F3} | {with:F3} | {with - without:F3} |");
}

static async Task TimeAsync(List<double> times, Func<ValueTask<bool>> run)
{
    // As in an agent, the runner has time to get its next worker ready, and the client's threads fall asleep.
    Thread.Sleep(PauseMilliseconds);
    var start = Stopwatch.GetTimestamp();
    var gave42 = await run();
    var elapsed = Stopwatch.GetElapsedTime(start).TotalMilliseconds;
    times.Add(gave42 ? elapsed : throw new InvalidOperationException("A run did not give 42."));
}

static double Median(List<double> times) => times.Order().ElementAt(times.Count / 2);

/// <summary>The least that a client could do: one thread, blocking reads, and no parsing.</summary>
internal sealed class RawLines(string binary) : IDisposable
{
    private readonly byte[] _reply = new byte[1 << 16];
    private readonly Process _serve = Process.Start(new ProcessStartInfo(binary, "serve")
    {
        RedirectStandardInput = true,
        RedirectStandardOutput = true,
        Environment = { ["CODEWARD_LOG"] = "warn" },
    })!;

    public static byte[] Execute(string code, Tool[] tools)
    {
        var declared = tools.Select(
            tool => new { name = tool.Name, input_schema = tool.InputSchema, output_schema = tool.OutputSchema });
        var request = new { jsonrpc = "2.0", id = 0, method = "execute", @params = new { code, tools = declared } };
        return Encoding.UTF8.GetBytes(JsonSerializer.Serialize(request) + "\n");
    }

    /// <summary>Whether the result was 42.</summary>
    public bool Run(byte[] request)
    {
        _serve.StandardInput.BaseStream.Write(request);
        while (true)
        {
            var line = ReadLine();
            var method = line.IndexOf(",\"method\":\"tool.call\""u8);
            if (method < 0)
            {
                return line.IndexOf("\"result\":42"u8) >= 0;
            }

            // The line begins with the id that the answer needs.
            _serve.StandardInput.BaseStream.Write([.. line[..method], .. ",\"result\":1}\n"u8]);
        }
    }

    public void Dispose()
    {
        _serve.StandardInput.Close();
        _serve.WaitForExit();
        _serve.Dispose();
    }

    private ReadOnlySpan<byte> ReadLine()
    {
        var size = 0;
        while (size == 0 || _reply[size - 1] != '\n')
        {
            size += _serve.StandardOutput.BaseStream.ReadAtLeast(_reply.AsSpan(size), 1);
        }

        return _reply.AsSpan(0, size);
    }
}
