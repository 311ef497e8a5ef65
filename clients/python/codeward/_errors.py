"""Exceptions. Code that fails or is denied raises none of them: that is an `Outcome`."""


class CodewardError(Exception):
    """The runner could not answer."""


class StartError(CodewardError):
    """The runner is not installed, or refused its configuration."""


class RunnerDied(CodewardError):
    """The runner ended during a request, which may have had effects. The next one restarts it."""


class InvalidRequest(CodewardError, ValueError):
    """The request cannot be served as it stands, as when two tools share a name."""


class UnknownSession(CodewardError):
    """The session was closed, expired, or was lost with its worker or its runner."""


class NotPaused(CodewardError):
    """No run waits under that id: it is unknown, has expired or ended, or is being resumed."""


class Busy(CodewardError):
    """Too many runs are queued, or too many sessions are open."""


class Unavailable(CodewardError):
    """The runner is shutting down, has no worker, or cannot write its audit log."""


class ToolError(Exception):
    """Raise this in a tool to fail the call with a message that the code and the model may read.

    Of any other exception they learn only the name of its class.
    """


class BadArgument(ToolError):
    """The code passed a value that the tool cannot take. The text holds nothing of the host's."""


class NotJson(Exception):
    """Raised from the error of encoding an answer, where a tool's wrapper does that itself."""


class UnknownToolset(CodewardError):
    """The runner has not kept the tools that a request names, and has done nothing."""


class Undelivered(RunnerDied):
    """The runner ended without reading the request, so sending it again repeats nothing."""
