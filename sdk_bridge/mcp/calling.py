"""Sending one MCP tool call: as a plain request, as an MCP task, or as the reading of a resource."""

import asyncio
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from mcp import Client, types
from mcp.client import MCPMessage, SendNext
from pydantic import RootModel, ValidationError

from .endings import Exchange
from .errors import CallFailed, ServerFault
from .values import ListedTool, MCPProgress, OnProgress, Route

EXCHANGE: ContextVar[Exchange] = ContextVar("layover_mcp_exchange")  # of the call that makes the request
AS_TASK: ContextVar[bool] = ContextVar("layover_mcp_as_task", default=False)
RawResult = RootModel[dict[str, Any]]
POLL_SECONDS = 0.1, 1.0, 10.0  # the minimum, the default and the maximum
CANCEL_SECONDS = 2
# Whether to fetch the result, by task status. While a task needs input, `tasks/result` is how its requests are
# delivered and declined.
IS_RESULT_DUE = {"working": False, "input_required": True, "completed": True, "failed": True, "cancelled": False}


async def record_answer(message: MCPMessage[Any], send: SendNext) -> dict[str, Any]:
    """Record a call's raw answer, as middleware, before the `mcp` package's all-or-nothing validation."""
    if message.method != "tools/call":
        return await send(message)
    exchange = EXCHANGE.get()
    exchange.http_status = 0
    exchange.answer = await send(replace(message, params={**message.params, "task": {}}) if AS_TASK.get() else message)
    if exchange.answer.get("resultType") == "input_required" and exchange.answer.get("inputRequests"):
        raise CallFailed("The tool stopped to ask for input (elicitation, sampling or roots), and Layover gives none.")
    return exchange.answer


async def call_tool(
    client: Client, tool: ListedTool, arguments: dict[str, Any], exchange: Exchange, on_progress: OnProgress
) -> dict[str, Any]:
    """Call a tool, and return its result as unvalidated JSON.

    Run this in its own asyncio task, since it sets context variables.
    """

    async def pass_on(progress: float, total: float | None, message: str | None) -> None:
        on_progress(MCPProgress(message or "", progress, total))

    if tool.route == Route.RESOURCE:
        return await _read_resource(client, arguments["uri"])
    EXCHANGE.set(exchange)
    AS_TASK.set(tool.route == Route.TASK)
    try:
        await client.call_tool(tool.name, arguments, progress_callback=pass_on)
    except ValidationError:
        if exchange.answer is None or exchange.answer.get("resultType") == "input_required":
            raise
    match answer := exchange.answer or {}:
        case {"task": {"taskId": str(task_id)}} if tool.route == Route.TASK:
            return await _follow_task(client, task_id, on_progress)
    return answer


async def _read_resource(client: Client, uri: str) -> dict[str, Any]:
    found = (await client.read_resource(uri)).model_dump(mode="json", by_alias=True, exclude_none=True)
    return {"content": [{"type": "resource", "resource": each} for each in found["contents"]]}


async def _follow_task(client: Client, task_id: str, on_progress: OnProgress) -> dict[str, Any]:
    try:
        return await _result_of_task(client, task_id, on_progress)
    except asyncio.CancelledError:
        with suppress(Exception):
            cancel = types.CancelTaskRequest(params=types.CancelTaskRequestParams(task_id=task_id))
            await client.session.send_request(cancel, RawResult, CANCEL_SECONDS)
        raise


async def _result_of_task(client: Client, task_id: str, on_progress: OnProgress) -> dict[str, Any]:
    """Poll an MCP task until it has ended, and fetch its result. A proxy would time out one long request."""
    least, default, most = POLL_SECONDS
    poll = types.GetTaskRequest(params=types.GetTaskRequestParams(task_id=task_id))
    while not IS_RESULT_DUE[(task := await client.session.send_request(poll, types.GetTaskResult)).status]:
        if task.status == "cancelled":
            raise ServerFault(f"cancelled the call's task: {(task.status_message or 'it gave no cause').rstrip('.')}.")
        if task.status_message:
            on_progress(MCPProgress(task.status_message))
        await asyncio.sleep(min(max(task.poll_interval / 1000, least), most) if task.poll_interval else default)
    fetch = types.GetTaskPayloadRequest(params=types.GetTaskPayloadRequestParams(task_id=task_id))
    try:
        result = (await client.session.send_request(fetch, RawResult)).root
    except Exception as error:
        if task.status == "failed":
            raise CallFailed(task.status_message or str(error)) from None
        raise
    return result | {"isError": True} if task.status == "failed" else result
