"""Serves a peer's Django project on Layover's own web server and settings."""

import socket
import sys
import threading

import django
from django.core.management import call_command

from sessions_app.site.web import WebServer

django.setup()
call_command("migrate", run_syncdb=True, verbosity=0, skip_checks=False)
server = WebServer(socket.create_server(("127.0.0.1", int(sys.argv[1])), backlog=1024))
server.start()
threading.Event().wait()
