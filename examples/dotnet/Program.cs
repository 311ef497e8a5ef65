// Code that a model might write refunds the lost orders, and a person is asked about each refund.
// Run it with: dotnet run --project examples/dotnet
using System.Text;
using Codeward;

Order[] orders = [new(1, "lost", 12.50m), new(2, "delivered", 8.00m), new(3, "lost", 140.00m)];

await using var runner = await Runner.StartAsync(new()
{
    Settings = new { policies = new { approval = new { settings = new { ask = "per-call" } } } },
    Tools =
    [
        Tool.Create(
            "list_orders",
            (string status) => orders.Where(order => order.Status == status),
            "The orders with a status."),
        Tool.Create(
            "refund",
            (int id) => orders.Single(order => order.Id == id).Total,
            "Sends the money back.",
            requiresApproval: true),
    ],
    Approve = async (request, cancellationToken) =>
    {
        Console.WriteLine($"{request}\nApprove? [y/N]");
        return await Console.In.ReadLineAsync(cancellationToken) == "y";
    },
});

// A model would be given runner.DescribeAsync(), would write this, and would read outcome.Text.
var outcome = await runner.RunAsync("""
    refunded = 0
    with open("refunds.csv", "w") as report:
        for order in await list_orders(status="lost"):
            try:
                refunded += await refund(id=order["id"])
                print(order["id"], "refunded", sep=",", file=report)
            except ToolError:
                print(order["id"], "refused", sep=",", file=report)
    refunded
    """);

Console.WriteLine(FormattableString.Invariant($"Refunded {outcome.ResultAs<decimal>()}"));
Console.Write(Encoding.UTF8.GetString(outcome.Files.Single().Data!));

internal sealed record Order(int Id, string Status, decimal Total);
