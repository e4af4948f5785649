import json
import os

import pytest
import uvicorn

from tests.support.waiting import eventually, free_port


@pytest.fixture
def serve_asgi(loop_thread):
    """Serves an application on loopback, and gives its URL and a function that stops it."""
    stops = []

    def serve(application, port=None, lifespan="on", thread=loop_thread):
        port = port or free_port()
        options = {"log_config": None, "ws": "none", "interface": "asgi3", "timeout_graceful_shutdown": 0.05}
        server = uvicorn.Server(uvicorn.Config(application, port=port, lifespan=lifespan, **options))
        serving = thread.submit(server.serve())
        eventually(lambda: server.started)

        def stop():
            server.should_exit = True
            serving.result(20)

        stops.append(stop)
        return f"http://127.0.0.1:{port}", stop

    yield serve
    for stop in stops:
        stop()


@pytest.fixture
def publish(gateway):
    """Declares an MCP system, and each named tool as the point `up.NAME`."""

    def publish(url, *tools, system=None, **declaration):
        common = {"system": "up", "params_schema": {"type": "object", "additionalProperties": True}, **declaration}
        gateway.apply(
            systems=[{"name": "up", "namespace": "crm", "protocol": "mcp", "url": url, **(system or {})}],
            reachpoints=[
                {"name": f"up.{tool.replace('-', '_')}", "description": tool, "endpoint": {"tool": tool}, **common}
                for tool in tools
            ],
        )

    return publish


@pytest.fixture
def stdio(settings, tmp_path):
    """Lists a program in the operator's file, and gives the URL of a system that runs it."""

    def stdio(command, *args, **program):
        path = tmp_path / "servers.json"
        path.write_text(json.dumps({"mcpServers": {"local": {"command": command, "args": args, **program}}}))
        settings.REACH_MCP_SERVERS = str(path)
        return "stdio://local"

    return stdio


@pytest.fixture
def node_program():
    """The command of a program that .ci/setup.d/mcp.sh installs."""
    node, programs = os.environ.get("REACH_TEST_NODE"), os.environ.get("REACH_TEST_MCP_PROGRAMS")
    if not (node and programs):
        pytest.skip("Needs Node 22 and the MCP programs: source .ci/setup.d/mcp.sh")
    return lambda name: [node, f"{programs}/{name}"]
