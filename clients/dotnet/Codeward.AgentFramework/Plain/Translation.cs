using System.Text.Json;
using System.Text.Json.Nodes;

namespace Codeward.AgentFramework;

/// <summary>LocalCodeAct's options as the runner's configuration.</summary>
internal static class Translation
{
    /// <summary>
    /// The options of the runner, in which <paramref name="workspace"/> is the only configured mount.
    /// </summary>
    public static RunnerOptions ToRunnerOptions(
        string python, LocalCodeActProviderOptions options, Workspace? workspace)
    {
        if (options.RunnerScriptPath is not null || options.ValidatorScriptPath is not null)
        {
            throw new NotSupportedException(
                "In place of RunnerScriptPath use the preload setting, and in place of ValidatorScriptPath a policy.");
        }

        var runner = options.Runner ?? new();
        var hasFile = !string.IsNullOrEmpty(runner.ConfigFile)
            || !string.IsNullOrEmpty(Environment.GetEnvironmentVariable("CODEWARD_CONFIG"));
        var settings = new JsonObject();
        if ((options.ExecutionLimits ?? (hasFile ? null : new())) is { } limits)
        {
            Set("limits.timeout_seconds", limits.TimeoutSeconds);
            Set("limits.stdout_bytes", limits.MaxStdoutBytes);
            Set("limits.stderr_bytes", limits.MaxStderrBytes);
            Set("limits.result_bytes", limits.MaxResultBytes);
            Set("limits.file_bytes", limits.MaxCapturedFileBytes);
            Set("limits.total_file_bytes", limits.MaxTotalCapturedFileBytes);
        }

        Set("env.set", options.Environment);
        Set("working_directory", workspace?.Path);
        Set("mounts", workspace is null ? null : new[] { workspace.Mount.ToMount() });
        if (options.ValidationDisabled)
        {
            Array.ForEach(["imports", "environ", "reflection"], policy => Set($"policies.{policy}.mode", "off"));
        }
        else
        {
            Set("policies.imports.settings.only", options.AllowedImports);
            Set("policies.imports.settings.deny", options.BlockedImports);
            Set("policies.reflection.settings.only", options.AllowedBuiltins);
            Set("policies.reflection.settings.deny", options.BlockedBuiltins);
        }

        var own = JsonSerializer.SerializeToNode(runner.Settings);
        return runner with { Python = python, Settings = Merge(settings, own) };

        void Set(string key, object? value) =>
            Merge(settings, value is null ? null : key.Split('.').Reverse().Aggregate(
                JsonSerializer.SerializeToNode(value), (inner, name) => new JsonObject { [name] = inner }));
    }

    /// <summary>
    /// Tables merge key by key and lists are joined, so that a setting never drops a list of what is blocked.
    /// </summary>
    private static JsonNode? Merge(JsonNode? under, JsonNode? over)
    {
        switch (under, over)
        {
            case (JsonObject table, JsonObject added):
                foreach (var (key, value) in added)
                {
                    table[key] = Merge(table[key]?.DeepClone(), value);
                }

                return table;
            case (JsonArray list, JsonArray added):
                return new JsonArray([.. list.Concat(added).Select(item => item?.DeepClone())]);
            default:
                return over?.DeepClone() ?? under;
        }
    }
}

/// <summary>The mount that holds the working directory, and that directory's path for the code.</summary>
internal sealed record Workspace(FileMount Mount, string Path)
{
    public static Workspace Of(string hostFolder, IEnumerable<FileMount> mounts)
    {
        var own = new FileMount(hostFolder, "/workspace").Resolved();
        return mounts.Append(own)
            .Select(mount => (mount, within: System.IO.Path.GetRelativePath(mount.HostPath, own.HostPath)))
            .Where(it => !System.IO.Path.IsPathRooted(it.within) && it.within.Split('/', '\\')[0] != "..")
            .Select(it => new Workspace(it.mount, FileMount.Canonical($"{it.mount.MountPath}/{it.within}")))
            .First();
    }
}
