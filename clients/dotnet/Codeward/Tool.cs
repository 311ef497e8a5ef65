using System.ComponentModel;
using System.Reflection;
using System.Text.Json;
using Codeward.Tools;

namespace Codeward;

/// <summary>A function that code may call. It runs in this process, and the code sees only what it returns.</summary>
/// <param name="Name">What the code calls it.</param>
/// <param name="Call">Given the arguments as a JSON object, and a token that fires if the call is withdrawn.</param>
public sealed record Tool(string Name, Func<JsonElement, CancellationToken, ValueTask<object?>> Call)
{
    /// <summary>For the model.</summary>
    public string? Description { get; init; }

    /// <summary>The JSON Schema that the runner checks arguments against.</summary>
    public JsonElement? InputSchema { get; init; }

    /// <summary>The JSON Schema of the answer, which gives it its types in the code.</summary>
    public JsonElement? OutputSchema { get; init; }

    /// <summary>Whether a person must agree first.</summary>
    public bool RequiresApproval { get; init; }

    /// <summary>A limit for one call. Past it, the code gets an exception that it can catch.</summary>
    public TimeSpan? Timeout { get; init; }

    /// <summary>
    /// Throws for arguments that fit the schema but cannot be used, so that nobody is asked to approve them.
    /// </summary>
    public Action<JsonElement>? CheckArguments { get; init; }

    /// <summary>How to write the answer, in place of codeward's own way.</summary>
    public JsonSerializerOptions? SerializerOptions { get; init; }

    /// <summary>The declared type of the answer. Members that a subclass adds stay hidden from the code.</summary>
    internal Type AnswerType { get; init; } = typeof(object);

    /// <summary>
    /// A tool whose schemas come from a function's signature, and whose descriptions come from
    /// <see cref="DescriptionAttribute"/>. A <see cref="CancellationToken"/> parameter fires if the call is withdrawn.
    /// </summary>
    /// <exception cref="ArgumentException">A type in the signature cannot cross as JSON.</exception>
    public static Tool Create(string name, Delegate function, string? description = null, bool requiresApproval = false)
    {
        ArgumentException.ThrowIfNullOrEmpty(name);
        ArgumentNullException.ThrowIfNull(function);
        var signature = new Signature(function);
        return new Tool(name, signature.CallAsync)
        {
            Description = description ?? function.Method.GetCustomAttribute<DescriptionAttribute>()?.Description,
            InputSchema = signature.InputSchema,
            OutputSchema = signature.OutputSchema,
            RequiresApproval = requiresApproval,
            CheckArguments = arguments => signature.Bind(arguments, default),
            AnswerType = signature.AnswerType,
        };
    }
}
