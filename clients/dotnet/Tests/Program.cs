// Runs each public method of the classes named *Tests, and each protocol case, against $CODEWARD_BIN.
// A test framework would need a package source. Usage: Tests PROTOCOL_FOLDER [PART_OF_A_NAME]
using System.Reflection;
using Codeward.Tests;

var own = Assembly.GetExecutingAssembly().GetTypes().Where(
    type => type.Name.EndsWith("Tests", StringComparison.Ordinal))
    .SelectMany(type => type.GetMethods(BindingFlags.Public | BindingFlags.Static))
    .Select(method => (Name: $"{method.DeclaringType!.Name}.{method.Name}", Run: method.CreateDelegate<Func<Task>>()));
var chosen = own.Concat(ProtocolCase.All(args[0])).Where(test => args.Length < 2 || test.Name.Contains(args[1]));
var failures = 0;
foreach (var (name, run) in chosen)
{
    try
    {
        await Task.Run(run).WaitAsync(TimeSpan.FromMinutes(2));
        Console.WriteLine($"passed {name}");
    }
    catch (Exception error)
    {
        failures++;
        Console.WriteLine($"FAILED {name}\n{error}");
    }
}

await Shared.Runner.DisposeAsync();
return failures == 0 ? 0 : 1;
