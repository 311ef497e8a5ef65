using System.Collections.Concurrent;
using System.ComponentModel;
using System.Diagnostics;
using System.IO.Pipes;
using System.Text.RegularExpressions;

namespace Codeward.Starting;

/// <summary>A running <c>codeward serve</c>: its pipes, its log and its end.</summary>
internal sealed partial class RunnerProcess : IDisposable
{
    private const int LastWordsKept = 40;

    // Two runners that start at once must not inherit each other's configuration.
    private static readonly Lock Spawning = new();

    private readonly Process _child;
    private readonly Thread _logger;
    private readonly ConcurrentQueue<string> _lastWords = new();
    private readonly Lock _disposing = new();
    private string? _configurationFile;
    private bool _disposed;

    public RunnerProcess(Launch launch, Action<string> log)
    {
        var command = launch.Command();
        try
        {
            lock (Spawning)
            {
                _child = Start(command, launch.Configuration);
            }
        }
        catch (Exception error) when (error is Win32Exception or IOException)
        {
            DeleteConfiguration();
            throw new StartException($"cannot start {command.FileName}: {error.Message}", error);
        }

        (Id, Requests, Replies) = (_child.Id, _child.StandardInput.BaseStream, _child.StandardOutput.BaseStream);
        var lines = _child.StandardError;
        _logger = new Thread(() => Relay(lines, log)) { Name = "codeward log", IsBackground = true };
        _logger.UnsafeStart();
    }

    public int Id { get; }

    public Stream Requests { get; }

    public Stream Replies { get; }

    /// <summary>Ends it now. Its workers end with it.</summary>
    public void Kill()
    {
        lock (_disposing)
        {
            if (!_disposed)
            {
                _child.Kill(entireProcessTree: true);
            }
        }
    }

    /// <summary>Waits for its end, and says how that came about.</summary>
    public string WaitForEnd()
    {
        _child.WaitForExit();
        _logger.Join(TimeSpan.FromSeconds(1));
        var status = _child.ExitCode;
        var how = status > 128 && !OperatingSystem.IsWindows()
            ? $"was killed by signal {status - 128}"
            : $"exited with status {status}";
        return PipeName().Replace(string.Join('\n', [$"the runner {how}", .. _lastWords]), "Settings");
    }

    public void Dispose()
    {
        lock (_disposing)
        {
            _disposed = true;
        }

        Requests.Dispose();
        Replies.Dispose();
        _child.Dispose();
        DeleteConfiguration();
    }

    [GeneratedRegex(@"/dev/fd/\d+")]
    private static partial Regex PipeName();

    [GeneratedRegex("\"level\":\"(\\w+)\"")]
    private static partial Regex Level();

    private static async Task FillAsync(Stream pipe, byte[] content)
    {
        using (pipe)
        {
            try
            {
                await pipe.WriteAsync(content).ConfigureAwait(false);
            }
            catch (IOException)
            {
                // The runner ended without reading it, and its last words say why.
            }
        }
    }

    private Process Start(ProcessStartInfo command, byte[] configuration)
    {
        if (configuration.Length == 0)
        {
            return Process.Start(command)!;
        }

        if (OperatingSystem.IsWindows())
        {
            // There a pipe has no name to pass.
            File.WriteAllBytes(_configurationFile = Path.GetTempFileName(), configuration);
            command.ArgumentList.Add($"--config={_configurationFile}");
            return Process.Start(command)!;
        }

        // Through a pipe, the settings are never on disk and never on a command line.
        var pipe = new AnonymousPipeServerStream(PipeDirection.Out, HandleInheritability.Inheritable);
        try
        {
            command.ArgumentList.Add($"--config=/dev/fd/{pipe.GetClientHandleAsString()}");
            return Process.Start(command)!;
        }
        finally
        {
            pipe.DisposeLocalCopyOfClientHandle();
            _ = FillAsync(pipe, configuration);
        }
    }

    private void DeleteConfiguration()
    {
        if (_configurationFile is not null)
        {
            File.Delete(_configurationFile);
        }
    }

    private void Relay(StreamReader lines, Action<string> log)
    {
        using (lines)
        {
            while (lines.ReadLine() is { } line)
            {
                var level = Level().Match(line);
                if (!level.Success || level.Groups[1].Value == "ERROR")
                {
                    _lastWords.Enqueue(line);
                }

                if (_lastWords.Count > LastWordsKept)
                {
                    _lastWords.TryDequeue(out _);
                }

                if (level.Success)
                {
                    log(line);
                }
            }
        }
    }
}
