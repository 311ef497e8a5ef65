"""How far a call of `execute_code` has come, kept by the graph's checkpointer."""

from __future__ import annotations

import asyncio
import hashlib
from collections.abc import Callable
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, empty_checkpoint
from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.prebuilt import ToolRuntime

from .._adapter import Result
from .._conversations import Loop

_CHANNEL = "results"


class Progress:
    """After an interrupt a node runs again from its start, and must not repeat what it has done.

    LangGraph's tasks would remember that too, but by the order in which they start, which the
    threads of a `ToolNode` do not keep. So each call has a namespace of its own in the thread.
    """

    def __init__(self, runtime: ToolRuntime[Any, Any], loop: Loop) -> None:
        settings = runtime.config.get("configurable", {})
        self._saver: BaseCheckpointSaver[Any] = settings.get(CONFIG_KEY_CHECKPOINTER)  # type: ignore[assignment]
        self.is_kept = isinstance(self._saver, BaseCheckpointSaver)
        self._loop = loop
        self._results: list[Result] = []
        self._steps = 0
        self._version = None
        if self.is_kept:
            # A model chooses the id, and a namespace gives a meaning to some characters.
            call = hashlib.sha256(ascii(runtime.tool_call_id).encode()).hexdigest()[:32]
            namespace = f"{settings['checkpoint_ns']}|codeward:{call}"
            self._place: RunnableConfig = {
                "configurable": {"thread_id": settings["thread_id"], "checkpoint_ns": namespace}
            }
            if saved := self._use_saver("get", self._place):
                self._results = list(saved["channel_values"][_CHANNEL])
                self._version = saved["channel_versions"][_CHANNEL]

    def step(self, take: Callable[[], Result]) -> Result:
        """The result of the next step, which is taken only if it has not been already."""
        if self._steps == len(self._results):
            self._results.append(take())
            if self.is_kept:
                self._save()
        self._steps += 1
        return self._results[self._steps - 1]

    def _save(self) -> None:
        self._version = self._saver.get_next_version(self._version, None)
        checkpoint, versions = empty_checkpoint(), {_CHANNEL: self._version}
        checkpoint["channel_values"] = {_CHANNEL: self._results}
        checkpoint["channel_versions"] = dict(versions)
        metadata = {"source": "update", "step": self._steps, "parents": {}}
        self._use_saver("put", self._place, checkpoint, metadata, versions)

    def _use_saver(self, method: str, *arguments: object) -> Any:
        """A checkpointer may have only the kind of methods that its graph is run with."""
        if self._loop is None:
            return getattr(self._saver, method)(*arguments)
        using = getattr(self._saver, f"a{method}")(*arguments)
        return asyncio.run_coroutine_threadsafe(using, self._loop).result()
