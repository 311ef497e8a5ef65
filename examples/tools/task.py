# What a model might write for "send every order that is in stock". codeward provides the names.
# ruff: noqa: F704, F821
# mypy: ignore-errors
orders = (await shop(url="http://127.0.0.1:8765/orders"))["body"]
on_shelf = await asyncio.gather(*(stock(item=order["item"]) for order in orders))

result = []
for order, count in zip(orders, on_shelf, strict=True):
    if count:
        cost = await shipping_cost(kilograms=order["kilograms"])
        parcel = await ship(order=order["id"], item=order["item"])
        result.append({"parcel": parcel, "cost": cost})
