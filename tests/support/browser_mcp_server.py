"""A server on the official SDK that remembers an open page, as a browser's does.

With no arguments it speaks stdio, and the page is the process's. Over HTTP, the first argument says whose it is:

    session         the MCP session's, as in the protocol before 2026
    first-cookie    that of a cookie which any request may be given, also the handshake
    late-cookie     that of a cookie which only `open` is given
    nothing         nobody's, on the newest protocol
    nothing-old     nobody's, with a handshake but no session id
"""

import json
import sys
import uuid
from pathlib import Path

import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from starlette.requests import Request
from starlette.responses import Response

keeps = sys.argv[1] if sys.argv[1:] else "process"
server, pages = MCPServer("browser"), {}


def client_of(ctx):
    if keeps == "process":
        return "the only one"
    request = ctx.request_context.request
    return request.headers.get("mcp-session-id") or request.cookies.get("id") or request.scope["new_cookie"]


@server.tool("open")
def open_page(ctx: Context, page: str) -> str:
    pages[client_of(ctx)] = page
    if keeps == "process":
        server.tool(f"on_{page}")(current)
    return "Opened."


@server.tool()
def current(ctx: Context) -> str:
    return pages.get(client_of(ctx), "blank")


def note(method):
    with Path("requests").open("a") as log:
        print(method, file=log)


def front(app):
    async def serve(scope, receive, send):
        if scope["type"] != "http":
            return await app(scope, receive, send)
        request, scope["new_cookie"] = Request(scope, receive), uuid.uuid4().hex
        unread = [{"type": "http.request", "body": await request.body()}]
        message = json.loads(unread[0]["body"] or "{}")
        note(method := message.get("method", request.method))
        if method == "server/discover" and keeps in ("session", "nothing-old"):
            return await Response(status_code=400)(scope, receive, send)
        is_open = message.get("params", {}).get("name") == "open"
        sets_cookie = "id" not in request.cookies and (keeps == "first-cookie" or (keeps == "late-cookie" and is_open))

        async def replay():
            return unread.pop() if unread else await receive()

        async def send_with_cookie(event):
            if sets_cookie and event["type"] == "http.response.start":
                event["headers"] = [*event["headers"], (b"set-cookie", f"id={scope['new_cookie']}".encode())]
            await send(event)

        return await app(scope, replay, send_with_cookie)

    return serve


if keeps == "process":
    server.run()
else:
    uvicorn.run(front(server.streamable_http_app(stateless_http=keeps == "nothing-old")), port=int(sys.argv[2]))
