"""An agent served by the official a2a-sdk. `behave(message, task)` is what it does with each message."""

import asyncio

import uvicorn
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard, AgentInterface
from google.protobuf.json_format import MessageToDict
from starlette.applications import Starlette

from tests.support.waiting import LoopThread, eventually, free_port


class A2aAgent(AgentExecutor):
    def __init__(self):
        port, self.received, self.behave, self.reply = free_port(), [], None, None
        self.url = f"http://127.0.0.1:{port}"
        # Its card names another host, as one does behind a proxy. Only the path may be used.
        interface = AgentInterface(url="http://agent.invalid/rpc", protocol_binding="JSONRPC", protocol_version="1.0")
        self.card = AgentCard(name="Test", description="A test.", version="1", supported_interfaces=[interface])
        handler = DefaultRequestHandler(self, InMemoryTaskStore(), self.card)
        app = Starlette(routes=[*create_agent_card_routes(self.card), *create_jsonrpc_routes(handler, "/rpc")])
        self._server = uvicorn.Server(uvicorn.Config(app, port=port, log_config=None, lifespan="off", ws="none"))
        self._thread = LoopThread()
        self._serving = self._thread.submit(self._server.serve())
        eventually(lambda: self._server.started)

    async def execute(self, context, event_queue):
        self.received.append(message := MessageToDict(context.message))
        if self.reply:
            return await event_queue.enqueue_event(self.reply)
        await event_queue.enqueue_event(task := new_task_from_user_message(context.message))
        return await self.behave(message, TaskUpdater(event_queue, task.id, task.context_id))

    async def cancel(self, context, event_queue):
        raise NotImplementedError

    def stop(self):
        self._server.should_exit = self._server.force_exit = True
        self._serving.result(10)
        self._thread.run(_end_tasks())


async def _end_tasks():
    """The SDK keeps tasks for one that awaits input. Left to the garbage collector, they deadlock Python's exit."""
    while others := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in others:
            task.cancel()
        await asyncio.wait(others, timeout=0.1)
