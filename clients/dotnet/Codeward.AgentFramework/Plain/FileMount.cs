namespace Codeward.AgentFramework;

/// <summary>What code may do in a mount. The kernel enforces it.</summary>
public enum FileMountMode
{
    /// <summary>It may only read.</summary>
    ReadOnly,

    /// <summary>It may change the host's files, and those that it changes come back.</summary>
    ReadWrite,
}

/// <summary>A host file or folder that code finds at <paramref name="mountPath"/>.</summary>
/// <param name="hostPath">The file or folder.</param>
/// <param name="mountPath">A path such as <c>/input</c>.</param>
/// <param name="mode">As in LocalCodeAct, read-write unless you say otherwise.</param>
/// <param name="writeBytesLimit">A run that writes more there fails, and those writes are undone.</param>
public sealed class FileMount(
    string hostPath, string mountPath, FileMountMode mode = FileMountMode.ReadWrite, long? writeBytesLimit = null)
{
    /// <summary>The file or folder of the host.</summary>
    public string HostPath { get; } = NotBlank(hostPath, nameof(hostPath));

    /// <summary>Where code finds it.</summary>
    public string MountPath { get; } = NotBlank(mountPath, nameof(mountPath));

    /// <summary>What code may do there.</summary>
    public FileMountMode Mode => mode;

    /// <summary>The most that one run may write there.</summary>
    public long? WriteBytesLimit => writeBytesLimit;

    /// <summary>
    /// One spelling of a mount path, so that removing a mount cannot miss it. The runner checks the rest.
    /// </summary>
    internal static string Canonical(string mountPath) =>
        "/" + string.Join('/', mountPath.Trim().Split('/', '\\').Where(part => part is not ("" or ".")));

    /// <summary>This mount, fixed against a later change of the current directory.</summary>
    internal FileMount Resolved() => Path.Exists(HostPath)
        ? new(Path.GetFullPath(HostPath), Canonical(MountPath), Mode, WriteBytesLimit)
        : throw new DirectoryNotFoundException($"There is nothing to mount at {HostPath}.");

    internal Mount ToMount() =>
        Mode == FileMountMode.ReadWrite
            ? new(HostPath, MountPath, MountAccess.ReadWrite, WriteBytesLimit)
            : new(HostPath, MountPath);

    private static string NotBlank(string path, string name)
    {
        ArgumentException.ThrowIfNullOrWhiteSpace(path, name);
        return path;
    }
}
