"""The gateway's tools as LangChain tools. It needs the `langchain` extra."""

import asyncio
from typing import Any, Literal

from langchain_core.tools import BaseTool, ToolException

from agent_reach.clients import AsyncReachClient, ReachClient
from agent_reach.results import Document, Result


class ReachTool(BaseTool):
    """Its message is the result's text, with the envelope as artifact. A refusal's has the status error."""

    client: ReachClient | AsyncReachClient
    wait: float = 0
    response_format: Literal["content", "content_and_artifact"] = "content_and_artifact"
    handle_tool_error: Any = True

    def _run(self, /, **params: Any) -> tuple[str, Document]:
        if isinstance(self.client, AsyncReachClient):
            raise TypeError("This tool was made from an AsyncReachClient; use ainvoke.")
        return _as_message(self.client.call_for_model(self.name, params, self.wait))

    async def _arun(self, /, **params: Any) -> tuple[str, Document]:
        if isinstance(self.client, ReachClient):
            return await asyncio.to_thread(self._run, **params)
        return _as_message(await self.client.call_for_model(self.name, params, self.wait))


def _as_message(result: Result) -> tuple[str, Document]:
    if not result.ok:
        raise ToolException(result.text)
    return result.text, result.envelope


def as_tools(client: ReachClient | AsyncReachClient, tools: list[Document], *, wait: float = 0) -> list[BaseTool]:
    """`tools` are what `client.discover_tools()` gave. Each waits up to `wait` seconds for a pending call."""
    functions = (tool["function"] for tool in tools)
    return [
        ReachTool(name=f["name"], description=f["description"], args_schema=f["parameters"], client=client, wait=wait)
        for f in functions
    ]
