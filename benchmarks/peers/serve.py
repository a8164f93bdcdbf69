"""Serves a peer's Django project on Layover's own web server and settings."""

import logging
import sys

from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from waitress.server import create_server

from sessions_app.site.http_channel import Channel

application = get_wsgi_application()
call_command("migrate", run_syncdb=True, verbosity=0, skip_checks=False)
logging.getLogger("waitress.queue").setLevel(logging.ERROR)
server = create_server(
    application, host="127.0.0.1", port=int(sys.argv[1]), threads=int(sys.argv[2]), asyncore_use_poll=True
)
server.channel_class = Channel
server.run()
