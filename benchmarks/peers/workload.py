"""The benchmark's workload: the ticket, its OpenAPI spec, the slow backend, one checked call."""

import asyncio
import json
import sys
import urllib.request

MARKER = "ticket-backend-ok"  # only the backend can put this in a response
TICKET = json.dumps(
    {
        "id": "T-1001",
        "source": MARKER,
        "status": "open",
        "priority": "high",
        "title": "Printer on floor 3 is offline",
        "assignee": "support-desk",
        "comments": [
            {
                "id": n,
                "author": f"user{n}",
                "at": "2026-01-01T09:00:00Z",
                "text": "Restarted the device and checked the cable; it still drops off the network.",
            }
            for n in range(6)
        ],
    },
    separators=(",", ":"),
)
SCHEMA = {"type": "object", "properties": {"ticket_id": {"type": "string"}}, "required": ["ticket_id"]}
MCP_HEADERS = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": "2025-11-25"}


def tools(count):
    """Yield (name, path): the measured tool, then fillers for tools/list."""
    yield "ticket.query", "/tickets/{ticket_id}"
    for n in range(1, int(count)):
        yield f"filler{n}.query", f"/filler{n}/{{ticket_id}}"


def post(url, headers, body):
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json", **headers})
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(request, timeout=60) as response:
            text = response.read().decode()
    except urllib.error.HTTPError as error:
        raise RuntimeError(f"{url}: {error.code} {error.read().decode()[:500]}") from None
    return message_in(text)


def message_in(text):
    """A JSON reply, or the last event of a stream."""
    events = [line[5:] for line in text.split("\n") if line.startswith("data:")]
    return json.loads(events[-1] if events else text)


def ticket():
    print(TICKET)


def spec(backend, count):
    parameter = {"name": "ticket_id", "in": "path", "required": True, "schema": {"type": "string"}}
    paths = {
        path: {
            "get": {
                "operationId": name,
                "summary": "Look up one ticket",
                "parameters": [parameter],
                "responses": {"200": {"description": "The ticket"}},
            }
        }
        for name, path in tools(count)
    }
    print(
        json.dumps(
            {
                "openapi": "3.0.3",
                "info": {"title": "Tickets", "version": "1"},
                "servers": [{"url": backend}],
                "paths": paths,
            }
        )
    )


def call(url, token, name, pid, start_ms):
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json", **MCP_HEADERS}
    body = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": name, "arguments": {"ticket_id": "T-1001"}},
    }
    response = post(url, headers, body)
    result = response.get("result", {})
    if result.get("isError") or MARKER not in json.dumps(result):
        sys.exit(f"the call failed: {response}")
    print(
        json.dumps(
            {
                "url": url,
                "headers": headers,
                "body": body,
                "response": response,
                "pid": int(pid),
                "start_ms": int(start_ms),
            },
            indent=2,
        )
    )


def slow(port):
    reply = (
        f"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {len(TICKET)}\r\n\r\n{TICKET}"
    ).encode()

    async def handle(reader, writer):
        try:
            while await reader.readuntil(b"\r\n\r\n"):
                await asyncio.sleep(0.2)
                writer.write(reply)
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            writer.close()

    async def serve():
        await (await asyncio.start_server(handle, "127.0.0.1", int(port), backlog=2048)).serve_forever()

    asyncio.run(serve())


if __name__ == "__main__":
    {"ticket": ticket, "spec": spec, "call": call, "slow": slow}[sys.argv[1]](*sys.argv[2:])
