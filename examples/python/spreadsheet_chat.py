"""The backend of "chat with your spreadsheet": one runner, and for each user a session that holds
their upload. In a real one, a model writes the code from `instructions` and the user's question."""

import asyncio

import codeward


class Backend:
    def __init__(self, runner: codeward.AsyncRunner) -> None:
        self._runner = runner
        self._sessions: dict[str, codeward.AsyncSession] = {}

    async def upload(self, user: str, sheet: bytes) -> str:
        """Starts the user's conversation afresh. Returns what to tell their model."""
        await self.leave(user)
        files = {"sheet.csv": sheet}
        session = self._runner.session(files=files, inputs={"user": user}, labels={"user": user})
        self._sessions[user] = await session
        return (await self._runner.describe(files=files, inputs={"user": user})).instructions

    async def run(self, user: str, code: str) -> codeward.Outcome:
        """The model reads the outcome's `text`, and the user gets its `files`."""
        return await self._sessions[user].run(code)

    async def leave(self, user: str) -> None:
        if session := self._sessions.pop(user, None):
            await session.close()


def start(users: int) -> codeward.AsyncRunner:
    return codeward.AsyncRunner(limits={"sessions": users})


TOTAL = """
import csv
with open("sheet.csv") as sheet:
    rows = list(csv.DictReader(sheet))
f"{user} spent {sum(float(row['amount']) for row in rows)}"
"""


async def main() -> None:
    async with start(users=200) as runner:
        backend = Backend(runner)
        await backend.upload("ann", b"item,amount\ntea,4.5\ncup,9\n")
        await backend.upload("bo", b"item,amount\nink,2\n")
        for user in ("ann", "bo"):
            print((await backend.run(user, TOTAL)).result)


if __name__ == "__main__":
    asyncio.run(main())
