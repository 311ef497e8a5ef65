using System.Text.Json;
using Codeward.Tools;

namespace Codeward.Protocol;

/// <summary>The application's side of one run: its callbacks, and what the code may learn from them.</summary>
internal sealed class Callbacks(
    Toolbox tools,
    Func<ApprovalRequest, CancellationToken, Task<Approval>>? approve,
    Func<Output, Task>? onOutput,
    RunnerOptions options)
{
    public const string Withdrawn = "the call was withdrawn";

    public Toolbox Tools => tools;

    public Func<Output, Task>? OnOutput => onOutput;

    /// <summary>That of whoever started the run, so that tools see its <see cref="AsyncLocal{T}"/> values.</summary>
    public ExecutionContext? Context { get; } = ExecutionContext.Capture();

    /// <summary>The line that answers a request of the runner. It never throws.</summary>
    public ValueTask<ReadOnlyMemory<byte>> AnswerAsync(
        long id, string method, JsonElement parameters, CancellationToken withdrawn)
    {
        return method switch
        {
            _ when withdrawn.IsCancellationRequested => new(Messages.Failure(id, Withdrawn)),
            "tool.call" or "tool.check" => CallAsync(id, parameters, onlyCheck: method == "tool.check", withdrawn),
            "approval.request" => ApproveAsync(id, parameters, withdrawn),
            _ => new(Messages.Failure(id, $"this client does not know the method {method}")),
        };
    }

    private async ValueTask<ReadOnlyMemory<byte>> CallAsync(
        long id, JsonElement parameters, bool onlyCheck, CancellationToken withdrawn)
    {
        var (name, ran) = ("", false);
        try
        {
            name = parameters.GetProperty("name").GetString()!;
            var (tool, arguments) = (tools[name], parameters.GetProperty("arguments"));
            if (onlyCheck)
            {
                tool.CheckArguments?.Invoke(arguments);
                return Messages.Result(id, null, typeof(object), Values.Wire);
            }

            var answer = await tool.Call(arguments, withdrawn).ConfigureAwait(false);
            ran = true;
            return Messages.Result(id, answer, tool.AnswerType, tool.SerializerOptions ?? Values.Typed);
        }
        catch (OperationCanceledException) when (withdrawn.IsCancellationRequested)
        {
            return Messages.Failure(id, Withdrawn);
        }
        catch (Exception error)
        {
            if (ran || error is not ToolException)
            {
                options.Report($"the tool {name} {(ran ? "gave no JSON" : "failed")}", error);
            }

            // The runner knows these first words, and tells the code not to repeat the call.
            return Messages.Failure(id, ran ? $"the tool ran, but its answer is not JSON: {Told(error)}" : Told(error));
        }
    }

    private async ValueTask<ReadOnlyMemory<byte>> ApproveAsync(
        long id, JsonElement parameters, CancellationToken withdrawn)
    {
        Approval approval = false;
        try
        {
            if (approve is not null)
            {
                var request = parameters.Deserialize<ApprovalRequest>(Values.Wire)!;
                approval = await approve(request, withdrawn).ConfigureAwait(false);
            }
        }
        catch (OperationCanceledException) when (withdrawn.IsCancellationRequested)
        {
            // The question has expired.
        }
        catch (Exception error)
        {
            options.Report("the approval callback failed, so the answer is no", error);
        }

        return Messages.Result(id, approval, typeof(Approval), Values.Wire);
    }

    /// <summary>What the code, and so the model, learns of an exception, whose message may hold a secret.</summary>
    private string Told(Exception error)
    {
        var name = error.GetType().Name;
        try
        {
            return error is ToolException
                ? error.Message
                : options.IncludeDetailedErrors ? $"{name}: {error.Message}" : name;
        }
        catch (Exception)
        {
            // Its Message failed, and the call must still be answered.
            return name;
        }
    }
}
