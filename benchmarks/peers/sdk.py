"""The official SDK, in a process of its own. Each line in is a list of prompts, and each line out their answers."""

import asyncio
import json
import logging
import sys
import tempfile

from copilot import CopilotClient, RuntimeConnection, define_tool
from copilot.session import PermissionHandler
from pydantic import BaseModel

from sdk_bridge.copilot.process import OFFLINE

# The same switches that Layover sends.
LEAN = {
    "enable_config_discovery": False,
    "enable_file_hooks": False,
    "enable_host_git_operations": False,
    "enable_on_demand_instruction_discovery": False,
    "enable_session_store": False,
    "enable_session_telemetry": False,
    "enable_skills": False,
    "skip_embedding_retrieval": True,
    "memory": {"enabled": False},
    "streaming": True,
}


class Lookup(BaseModel):
    key: str


@define_tool(description="Look something up.", skip_permission=True)
async def lookup(params: Lookup) -> str:
    return f"found {params.key}"


async def turn(client, model_url, prompt, lanes):
    settings = {
        "model": "scripted",
        "provider": {"type": "openai", "base_url": model_url},
        "system_message": {"mode": "replace", "content": "Use the tools."},
        "tools": [lookup],
        "available_tools": ["lookup"],
        "on_permission_request": PermissionHandler.approve_all,
    }
    async with lanes, await client.create_session(**settings, **LEAN) as session:
        return (await session.send_and_wait(prompt)).data.content


async def main(cli, home, model_url, at_once):
    lanes = asyncio.Semaphore(int(at_once))
    with tempfile.TemporaryDirectory() as folder:
        async with CopilotClient(
            connection=RuntimeConnection.for_stdio(path=cli),
            env={**OFFLINE, "HOME": home},
            base_directory=folder,
            working_directory=folder,
            use_logged_in_user=False,
            log_level="error",
        ) as client:
            while line := await asyncio.to_thread(sys.stdin.readline):
                answers = await asyncio.gather(*(turn(client, model_url, each, lanes) for each in json.loads(line)))
                print(json.dumps(answers), flush=True)


if __name__ == "__main__":
    logging.disable()  # it tries a method that this runtime lacks, and would pay for a traceback on every turn
    asyncio.run(main(*sys.argv[1:]))
