using System.Diagnostics;
using System.Text;
using System.Text.Json;

namespace Codeward.Starting;

/// <summary>How to start the runner, fixed once so that a restart gives the same one.</summary>
internal sealed class Launch
{
    private readonly string _folder = Environment.CurrentDirectory;
    private readonly string? _binary;
    private readonly List<string> _arguments = ["serve"];

    public Launch(RunnerOptions options)
    {
        _binary = Given(options.Binary, "CODEWARD_BIN");
        if (options.Python is { } python)
        {
            _arguments.Add($"--python={python}");
        }

        Configuration = Encoding.UTF8.GetBytes(options.Settings is null ? "" : Toml.Document(Table(options.Settings)));
        if (Given(options.ConfigFile, "CODEWARD_CONFIG") is { } file)
        {
            // Settings never silently displace the file that an operator named.
            _arguments.Add(Configuration.Length == 0 ? $"--config={file}" : throw new StartException(
                $"set {string.Join(", ", Table(options.Settings!).EnumerateObject().Select(it => it.Name))} in {file}: "
                + "settings cannot be added to the file of ConfigFile or $CODEWARD_CONFIG"));
        }
    }

    /// <summary>The settings as TOML, or nothing.</summary>
    public byte[] Configuration { get; }

    public ProcessStartInfo Command()
    {
        var command = new ProcessStartInfo(FindBinary(), _arguments)
        {
            WorkingDirectory = _folder,
            RedirectStandardInput = true,
            RedirectStandardOutput = true,
            RedirectStandardError = true,
            StandardInputEncoding = new UTF8Encoding(encoderShouldEmitUTF8Identifier: false),
            StandardErrorEncoding = Encoding.UTF8,
            CreateNoWindow = true,
        };

        // A line for each run would cost each run a thread's wake-up.
        command.Environment.TryAdd("CODEWARD_LOG", "warn");
        return command;
    }

    private static string? Given(string? option, string variable) =>
        new[] { option, Environment.GetEnvironmentVariable(variable) }.FirstOrDefault(it => !string.IsNullOrEmpty(it));

    private static JsonElement Table(object settings) =>
        JsonSerializer.SerializeToElement(settings) is { ValueKind: JsonValueKind.Object } table
            ? table
            : throw new StartException($"Settings must be an object or a dictionary, not a {settings.GetType().Name}");

    // Process.Start would also look for a bare name in the current directory, where code might have written one.
    private string FindBinary()
    {
        var name = _binary ?? "codeward";
        if (Path.GetFileName(name) != name)
        {
            return Path.GetFullPath(name, _folder);
        }

        var file = OperatingSystem.IsWindows() && !Path.HasExtension(name) ? $"{name}.exe" : name;
        var onPath = (Environment.GetEnvironmentVariable("PATH") ?? "").Split(Path.PathSeparator);
        var folders = onPath.Where(Path.IsPathFullyQualified).Prepend(AppContext.BaseDirectory);
        return folders.Select(folder => Path.Combine(folder, file)).FirstOrDefault(File.Exists)
            ?? throw new StartException($"the program {name} is not on PATH: install it, or set CODEWARD_BIN");
    }
}
