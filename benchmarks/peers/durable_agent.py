"""Pydantic AI on DBOS, behind HTTP as Layover is. A turn is a workflow, and each model request and tool a step."""

import asyncio
import os
import sys
from collections import defaultdict
from contextlib import asynccontextmanager

import uvicorn
from dbos import DBOS, SetWorkflowID
from pydantic_ai import Agent
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

DBOS(config={"name": "peer", "system_database_url": os.environ["DATABASE_URL"], "log_level": "ERROR"})
is_waiting, under_way = defaultdict(asyncio.Event), {}


@DBOS.step()
async def lookup(key: str) -> str:
    """Look something up."""
    return f"found {key}"


async def build(key: str) -> str:
    """Start a build, and wait for it."""
    is_waiting[key].set()
    return await DBOS.recv_async(timeout_seconds=3600)


model = OpenAIChatModel("scripted", provider=OpenAIProvider(base_url=os.environ["MODEL_URL"], api_key="none"))
agent = Agent(
    model, name="bench", instructions="Use the tools.", tools=[lookup, build], capabilities=[DBOSDurability()]
)


@DBOS.workflow()
async def turn(prompt: str) -> str:
    return (await agent.run(prompt)).output


async def run_turn(request):
    return JSONResponse(await turn((await request.json())["prompt"]))


async def park(request):
    key = request.path_params["key"]
    with SetWorkflowID(key):
        under_way[key] = await DBOS.start_workflow_async(turn, (await request.json())["prompt"])
    await is_waiting[key].wait()
    return JSONResponse(None)


async def take_result(request):
    await DBOS.send_async(request.path_params["key"], await request.json())
    return JSONResponse(None, 202)


async def give_answer(request):
    return JSONResponse(await under_way.pop(request.path_params["key"]).get_result())


@asynccontextmanager
async def lifespan(app):
    DBOS.launch()
    yield


views = {"/turns": run_turn, "/park/{key}": park, "/results/{key}": take_result, "/answers/{key}": give_answer}
app = Starlette(routes=[Route(path, view, methods=["POST"]) for path, view in views.items()], lifespan=lifespan)
uvicorn.run(app, port=int(sys.argv[1]), log_level="error")
