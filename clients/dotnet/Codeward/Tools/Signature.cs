using System.Reflection;
using System.Runtime.CompilerServices;
using System.Text.Json;
using System.Text.Json.Nodes;

namespace Codeward.Tools;

/// <summary>A delegate's parameters and return type: their schemas, and how to call it with JSON.</summary>
internal sealed class Signature
{
    private readonly Delegate _function;
    private readonly MethodInvoker _invoker;
    private readonly ParameterInfo[] _parameters;
    private readonly Func<object?, ValueTask<object?>> _await = ValueTask.FromResult;

    public Signature(Delegate function)
    {
        var (method, invoke) = (function.Method, function.GetType().GetMethod("Invoke")!);
        (_function, _invoker) = (function, MethodInvoker.Create(invoke));
        if (method.ReturnType == typeof(void) && method.IsDefined(typeof(AsyncStateMachineAttribute)))
        {
            throw new ArgumentException(
                "A tool cannot be async void, since nothing could wait for it. Return a Task.", nameof(function));
        }

        // A delegate that is made from an extension method has its first argument built in.
        _parameters = method.GetParameters()[^invoke.GetParameters().Length..];

        var nullability = new NullabilityInfoContext();
        var answer = nullability.Create(method.ReturnParameter);
        var awaited = answer.Type.IsGenericType ? answer.Type.GetGenericTypeDefinition() : answer.Type;
        if (awaited == typeof(Task<>) || awaited == typeof(ValueTask<>))
        {
            answer = answer.GenericTypeArguments[0];
            _await = typeof(Signature).GetMethod(nameof(AwaitValueAsync), BindingFlags.NonPublic | BindingFlags.Static)!
                .MakeGenericMethod(answer.Type).CreateDelegate<Func<object?, ValueTask<object?>>>();
        }
        else if (awaited == typeof(Task) || awaited == typeof(ValueTask))
        {
            _await = AwaitNothingAsync;
        }

        var answers = awaited != typeof(void) && awaited != typeof(Task) && awaited != typeof(ValueTask);
        AnswerType = answers ? answer.Type : typeof(object);
        OutputSchema = JsonSerializer.SerializeToElement(
            answers ? Schemas.OfAnswer(answer) : new JsonObject { ["type"] = "null" });
        InputSchema = JsonSerializer.SerializeToElement(SchemaOfParameters(nullability));
    }

    public JsonElement InputSchema { get; }

    public JsonElement OutputSchema { get; }

    public Type AnswerType { get; }

    public ValueTask<object?> CallAsync(JsonElement arguments, CancellationToken withdrawn) =>
        _await(_invoker.Invoke(_function, Bind(arguments, withdrawn).AsSpan()));

    public object?[] Bind(JsonElement arguments, CancellationToken withdrawn) =>
        Array.ConvertAll(_parameters, parameter => Bind(parameter, arguments, withdrawn));

    private static object? Bind(ParameterInfo parameter, JsonElement arguments, CancellationToken withdrawn)
    {
        var (name, type) = (parameter.Name!, parameter.ParameterType);
        if (type == typeof(CancellationToken))
        {
            return withdrawn;
        }

        try
        {
            return arguments.TryGetProperty(name, out var value)
                ? value.Deserialize(type, Values.Typed)
                : DefaultOf(parameter);
        }
        catch (JsonException error)
        {
            // The exception's own message may come from the application's converters.
            var expected = (Nullable.GetUnderlyingType(type) ?? type).Name;
            throw new ToolException(
                $"the argument {name}{error.Path?.TrimStart('$')} does not fit the type {expected}", error);
        }
    }

    private static object? DefaultOf(ParameterInfo parameter)
    {
        var type = Nullable.GetUnderlyingType(parameter.ParameterType) ?? parameter.ParameterType;
        return parameter switch
        {
            { HasDefaultValue: false } => throw new ToolException($"the argument {parameter.Name} is missing"),

            // Reflection gives the default of a nullable enum as a number.
            { DefaultValue: { } value } when type.IsEnum => Enum.ToObject(type, value),
            _ => parameter.DefaultValue,
        };
    }

    private static async ValueTask<object?> AwaitValueAsync<T>(object? started) =>
        await (started is Task<T> task ? new ValueTask<T>(task) : (ValueTask<T>)started!).ConfigureAwait(false);

    private static async ValueTask<object?> AwaitNothingAsync(object? started)
    {
        await (started is Task task ? new ValueTask(task) : (ValueTask)started!).ConfigureAwait(false);
        return null;
    }

    private JsonObject SchemaOfParameters(NullabilityInfoContext nullability)
    {
        var (properties, required) = (new JsonObject(), new JsonArray());
        foreach (var parameter in _parameters.Where(it => it.ParameterType != typeof(CancellationToken)))
        {
            var schema = Schemas.OfArgument(nullability.Create(parameter), parameter.Name!);
            Schemas.Describe(schema, parameter);
            if (!parameter.HasDefaultValue)
            {
                required.Add(parameter.Name);
            }
            else if (parameter.DefaultValue is not null || Schemas.TakesNull(parameter.ParameterType))
            {
                var value = DefaultOf(parameter);
                schema["default"] = JsonSerializer.SerializeToNode(value, parameter.ParameterType, Values.Typed);
            }

            properties[parameter.Name!] = schema;
        }

        return new()
        {
            ["type"] = "object",
            ["properties"] = properties,
            ["required"] = required,
            ["additionalProperties"] = false,
        };
    }
}
