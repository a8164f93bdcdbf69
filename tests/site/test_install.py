"""Layover outside its checkout."""

import json
import os
import re
import subprocess
import tomllib
import zipfile
from contextlib import ExitStack

import httpx
import pytest

from sdk_bridge.testing import call
from tests.support import packaging
from tests.support.deployment import ROOT, kill
from tests.support.mcp_servers import everything
from tests.support.network import free_port, is_listening
from tests.support.waiting import eventually

pytestmark = [pytest.mark.programs, pytest.mark.timeout(600), pytest.mark.full]

VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]

# What an established project has before Layover arrives.
HOST = {
    "shop/models.py": """
from django.contrib.auth.models import AbstractUser
from django.db import models

class Member(AbstractUser):
    username = None
    email = models.EmailField(primary_key=True)
    USERNAME_FIELD, REQUIRED_FIELDS = "email", []
""",
    "mysite/settings.py": """
INSTALLED_APPS += ["shop", "rest_framework"]
AUTH_USER_MODEL = "shop.Member"
DATABASES["default"]["ATOMIC_REQUESTS"] = True
MIDDLEWARE += ["django.contrib.auth.middleware.LoginRequiredMiddleware"]
TIME_ZONE = "America/Lima"
REST_FRAMEWORK = {
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAdminUser"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.BrowsableAPIRenderer"],
    "DEFAULT_PARSER_CLASSES": ["rest_framework.parsers.FormParser"],
    "DEFAULT_THROTTLE_CLASSES": ["rest_framework.throttling.AnonRateThrottle"],
    "DEFAULT_THROTTLE_RATES": {"anon": "0/day"},
    "DEFAULT_VERSIONING_CLASS": "rest_framework.versioning.NamespaceVersioning",
    "ALLOWED_VERSIONS": ["v9"],
    "DATETIME_FORMAT": "%d/%m",
    "UNAUTHENTICATED_USER": None,
}
""",
}
CREATE_MEMBER = """
from rest_framework.authtoken.models import Token
member = Member(email="ops@example.com", is_staff=True, is_superuser=True)
member.set_password("ops")
member.save()
Token.objects.create(user=member, key="host-token")
"""
START_FOR_A_MEMBER = """
from rest_framework.authtoken.models import Token
from sessions_app import engine
Token.objects.create(user=(ana := Member.objects.create(email="ana@example.com")), key="ana")
engine.start_session("support", "Hello.", owner=ana)
"""
TRY_THE_SANDBOX = "from sdk_bridge.copilot.confinement import machine as m; print(m.why_unconfined(with_network=False))"
WITH_MCP = """
from sessions_app.agents import MCPServer
clock = Agent("clock", model="-", provider=support.provider, tools=[MCPServer("time", command=["mcp-server-time"])])
"""
WITH_EXTRAS = """
import os
from sessions_app.agents import Agent, MCPServer, Provider, RemoteAgent
provider = Provider(base_url=os.environ["MODEL_URL"])
back = Agent("back", model="scripted", description="Answers.", provider=provider, serve_remote=True)
front = Agent("front", model="scripted", provider=provider, tools=[{tool}])
"""
CREATE_CALLER = """
from rest_framework.authtoken.models import Token
Token.objects.create(user=User.objects.create_superuser("caller"), key="caller")
"""


class Terminal(ExitStack):
    def __init__(self, programs, folder, **environment):
        super().__init__()
        folder.mkdir()
        self.folder, self.log = folder, folder / "log"
        ours = ("LAYOVER_", "DJANGO_", "PYTHONPATH")
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        self.environment |= {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}", **environment}

    def run(self, *command):
        done = subprocess.run(command, cwd=self.folder, env=self.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout + done.stderr

    def spawn(self, *command, stdout=None):
        log = self.enter_context(self.log.open("a"))
        process = subprocess.Popen(command, cwd=self.folder, env=self.environment, stdout=stdout or log, stderr=log)
        self.callback(kill, process)
        return process

    def append(self, name, text):
        with (self.folder / name).open("a") as file:
            file.write(f"\n{text}")


def test_the_demo_check_passes_after_an_install_from_git(tmp_path):
    programs = packaging.install(packaging.git_url(tmp_path / "repository"), tmp_path / "venv")
    terminal = Terminal(programs, tmp_path / "empty")

    for _ in range(2):  # the second meets the first one's rows
        assert "The demo check passed." in terminal.run("layover", "demo", "--check")


def test_the_mcp_extra_alone_is_enough_to_use_a_server(tmp_path, model):
    programs = packaging.install(f"{packaging.wheel(tmp_path)}[mcp]", tmp_path / "venv")
    site = Terminal(programs, tmp_path / "site", LAYOVER_AGENTS="agents", MODEL_URL=model.url)
    site.append("agents.py", WITH_EXTRAS.format(tool=f'MCPServer("all", command={everything()}, needs_approval=False)'))
    site.run("layover", "migrate")

    assert "Heard." in site.run("layover", "run", "front", model.script(call("all_echo", message="Hi"), "Heard."))
    assert model.requests[-1].results == ["Echo: Hi"]


def test_the_a2a_extra_alone_is_enough_to_call_and_to_serve(tmp_path, model):
    programs = packaging.install(f"layover[a2a] @ {packaging.git_url(tmp_path / 'repository')}", tmp_path / "venv")
    url = f"http://127.0.0.1:{(port := free_port())}"
    remote = f'RemoteAgent("ask", description="Asks.", url="{url}/agents/back", protocol="a2a", token="caller")'
    settings = {"LAYOVER_AGENTS": "agents", "LAYOVER_PUBLIC_URL": url, "MODEL_URL": model.url}

    with Terminal(programs, tmp_path / "site", **settings) as site:
        site.append("agents.py", WITH_EXTRAS.format(tool=remote))
        site.run("layover", "migrate")
        site.run("layover", "shell", "-c", CREATE_CALLER)
        site.spawn("layover", "serve", "--port", str(port))
        eventually(lambda: is_listening(port))

        prompt = model.script(call("ask", message=model.script("May was good.")), "Heard.")
        assert "Heard." in site.run("layover", "run", "front", prompt)
        assert model.requests[-1].results == ["May was good."]


@pytest.mark.long
@pytest.mark.ci
def test_the_wheel_serves_the_demo_and_the_quickstart(tmp_path, model, redis):
    wheel, port = packaging.wheel(tmp_path), free_port()
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.split("/")[0] for name in names} == {"sdk_bridge", "sessions_app", f"layover-{VERSION}.dist-info"}
    assert {"sdk_bridge/py.typed", "sessions_app/py.typed"} <= set(names)
    programs = packaging.install(wheel, tmp_path / "venv")
    assert "The demo check passed." in Terminal(programs, tmp_path / "empty").run("layover", "demo", "--check")
    assert Terminal(programs, tmp_path / "other").run("python", "-c", TRY_THE_SANDBOX) == "None\n"

    with Terminal(programs, tmp_path / "project", REDIS_URL=redis.url, OPENAI_BASE_URL=model.url) as host:
        host.run("django-admin", "startproject", "mysite", ".")
        host.run("python", "manage.py", "startapp", "shop")
        quickstart = (ROOT / "docs/quickstart.md").read_text().replace(":8000", f":{port}")
        for name, text in [*HOST.items(), *re.findall(r"```python\n# (\S+\.py)\n(.*?)```", quickstart, re.DOTALL)]:
            host.append(name, text)
        host.run("python", "manage.py", "makemigrations", "shop")
        assert "WARNINGS" not in host.run("python", "manage.py", "migrate")
        host.run("python", "manage.py", "shell", "-c", CREATE_MEMBER)
        host.spawn("python", "manage.py", "runserver", "--noreload", str(port))
        host.spawn(*re.search(r"^celery [^#]+", quickstart, re.MULTILINE)[0].split())
        alive = ("python", "manage.py", "shell", "-v0", "-c", "print(Worker.objects.count())")
        eventually(lambda: is_listening(port) and host.run(*alive) == "1\n")
        assert "FAIL" not in host.run("python", "manage.py", "doctor")

        prompt = model.script(call("refund", order_id=7, cents=1200), call("book_courier", order_id=7), "Sorted.")
        follower = host.spawn("python", "manage.py", "run", "support", prompt, stdout=subprocess.PIPE)
        web = host.enter_context(httpx.Client(base_url=f"http://127.0.0.1:{port}", follow_redirects=True))
        web.get("/admin/login/")
        login = {"username": "ops@example.com", "password": "ops", "csrfmiddlewaretoken": web.cookies["csrftoken"]}
        web.post("/admin/login/", data=login)
        button = eventually(
            lambda: re.search(r'formaction="([^"&]+)', web.get("/admin/sessions_app/pendingcall/").text)
        )
        assert "Approved refund" in web.post(button[1], data={"csrfmiddlewaretoken": web.cookies["csrftoken"]}).text
        curl = eventually(lambda: re.search(r"curl -d .*/result", host.log.read_text()))[0]
        assert web.post(curl.split()[-1], content="{", headers={"Content-Type": "application/json"}).status_code == 400
        assert json.loads(host.run("sh", "-c", f"{curl} --silent"))["verdict"] == "accepted"

        assert follower.communicate(timeout=60)[0] == b"Sorted.\n"
        assert model.requests[-1].results == ["Refunded 1200 cents on order 7.", "Booked for Tuesday."]
        (session,) = web.get("/layover/api/v1/sessions", headers={"Authorization": "Bearer host-token"}).json()[
            "results"
        ]
        assert (session["state"], session["created_at"][-1]) == ("completed", "Z")
        page = web.get(f"/admin/sessions_app/session/{session['id']}/change/").text
        assert ("ops@example.com" in page, "Invalid JSON body." in page) == (True, True)
        assets = ["/static/sessions_app/console.css", "/admin/sessions_app/session/htmx.js", "/layover/api/v1/docs"]
        assert [web.get(asset).status_code for asset in assets] == [200] * 3
        assert web.get("/layover/api/v1/openapi.json").json()["servers"] == [{"url": "/layover"}]

        host.run("python", "manage.py", "shell", "-c", START_FOR_A_MEMBER)
        [owned] = web.get("/layover/api/v1/sessions", headers={"Authorization": "Bearer ana"}).json()["results"]
        assert "owned by" in web.get(f"/admin/sessions_app/session/{owned['id']}/change/").text
        assert owned["owner"] == "ana@example.com"

        host.append("shop/agents.py", WITH_MCP)
        with pytest.raises(AssertionError, match=r"needs the package mcp\.\s+HINT: Install the extra `layover\[mcp\]`"):
            host.run("python", "manage.py", "check")
