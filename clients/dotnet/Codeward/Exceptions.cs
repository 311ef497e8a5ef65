namespace Codeward;

/// <summary>The runner could not answer. Code that fails or is denied is an <see cref="Outcome"/> instead.</summary>
public class CodewardException(string message, Exception? inner = null) : Exception(message, inner);

/// <summary>The runner is not installed, or refused its configuration.</summary>
public sealed class StartException(string message, Exception? inner = null) : CodewardException(message, inner);

/// <summary>The runner ended during a request, which may have had effects. The next request restarts it.</summary>
public sealed class RunnerDiedException(string message) : CodewardException(message)
{
    /// <summary>The request never reached the runner, so sending it again repeats nothing.</summary>
    internal bool Undelivered { get; init; }
}

/// <summary>The request cannot be served as it stands, as when two tools share a name.</summary>
public sealed class InvalidRequestException(string message, Exception? inner = null)
    : CodewardException(message, inner);

/// <summary>The session was closed, expired, or was lost with its worker or its runner.</summary>
public sealed class UnknownSessionException(string message) : CodewardException(message);

/// <summary>The run to resume is unknown, has expired or finished, or is being resumed elsewhere.</summary>
public sealed class NotPausedException(string message) : CodewardException(message);

/// <summary>Too many runs are queued, or too many sessions are open.</summary>
public sealed class BusyException(string message) : CodewardException(message);

/// <summary>The runner is shutting down, has no worker, or cannot write its audit log.</summary>
public sealed class UnavailableException(string message) : CodewardException(message);

/// <summary>The runner has not kept the tools that a request names, and has done nothing.</summary>
internal sealed class UnknownToolsetException(string message) : CodewardException(message);

/// <summary>
/// Fails a tool call with a message that the code and the model may read. Of any other exception they learn only
/// the name of its class.
/// </summary>
public sealed class ToolException(string message, Exception? inner = null) : Exception(message, inner);

/// <summary>A run was stopped by its <see cref="CancellationToken"/>.</summary>
public sealed class RunCanceledException(Outcome? outcome, CancellationToken token)
    : OperationCanceledException("The run was cancelled.", token)
{
    /// <summary>What was printed and which tools ran. Null if the runner did not answer in time.</summary>
    public Outcome? Outcome { get; } = outcome;
}
