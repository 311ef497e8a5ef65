using System.Collections.Concurrent;
using System.Globalization;
using System.Runtime.CompilerServices;

namespace Codeward.Tests;

/// <summary>The runner that most tests share, and what they check with.</summary>
internal static class Shared
{
    public static readonly ConcurrentQueue<string> Logged = new();

    public static readonly RunnerOptions Options =
        new() { Log = (message, error) => Logged.Enqueue($"{message}: {error?.Message}") };

    public static readonly Runner Runner = new(Options);

    public static readonly object PerCall =
        new { policies = new { approval = new { settings = new { ask = "per-call" } } } };

    /// <summary>The <c>repr</c> of an expression, or the text of its <c>ToolError</c>.</summary>
    public static async Task<string> EvaluateAsync(string expression, params Tool[] tools)
    {
        var code = $"""
            from datetime import *
            from decimal import Decimal
            from uuid import UUID
            try:
                result = repr({expression})
            except ToolError as error:
                result = str(error)
            """;
        return (await Runner.RunAsync(code, new() { Tools = tools })).ResultAs<string>()!;
    }

    public static void Check(bool holds, [CallerArgumentExpression(nameof(holds))] string what = "")
    {
        if (!holds)
        {
            throw new InvalidOperationException($"Not so: {what}");
        }
    }

    public static void Equal<T>(T expected, T actual) =>
        Check(Equals(expected, actual), $"expected {expected}, got {actual}");

    public static void Has(string part, string? text) => Check(text?.Contains(part) == true, $"{part} in {text}");

    public static void Lacks(string part, string text) =>
        Check(text.Length > 0 && !text.Contains(part), $"no {part} in {text}");

    public static async Task<T> ThrowsAsync<T>(string part, Func<Task> act)
        where T : Exception
    {
        try
        {
            await act();
        }
        catch (T error)
        {
            Has(part, error.Message);
            return error;
        }

        throw new InvalidOperationException($"No {typeof(T).Name} was thrown.");
    }

    public static Task<T> ThrowsAsync<T>(string part, Action act)
        where T : Exception => ThrowsAsync<T>(part, () => Task.Run(act));

    /// <summary>Of these processes and their descendants, those that are alive.</summary>
    public static List<int> Family(params IEnumerable<int> roots)
    {
        var parents = new Dictionary<int, int>();
        foreach (var folder in Directory.GetDirectories("/proc").Where(it => char.IsDigit(Path.GetFileName(it)[0])))
        {
            try
            {
                if (File.ReadAllText($"{folder}/stat").Split(") ")[^1].Split(' ') is [not "Z", var parent, ..])
                {
                    parents[int.Parse(Path.GetFileName(folder), CultureInfo.InvariantCulture)] =
                        int.Parse(parent, CultureInfo.InvariantCulture);
                }
            }
            catch (IOException)
            {
                // It has just ended.
            }
        }

        var members = roots.Where(parents.ContainsKey).ToList();
        for (var next = 0; next < members.Count; next++)
        {
            members.AddRange([.. parents.Where(it => it.Value == members[next]).Select(it => it.Key).Except(members)]);
        }

        return members;
    }

    public static async Task UntilAsync(Func<bool> holds)
    {
        while (!holds())
        {
            await Task.Delay(10);
        }
    }
}

/// <summary>A temporary folder.</summary>
internal sealed class Folder : IDisposable
{
    public string Path { get; } = Directory.CreateTempSubdirectory("codeward-test-").FullName;

    public string Write(string name, string text)
    {
        var file = new FileInfo(System.IO.Path.Combine(Path, name));
        file.Directory!.Create();
        File.WriteAllText(file.FullName, text);
        return file.FullName;
    }

    public void Dispose() => Directory.Delete(Path, recursive: true);
}
