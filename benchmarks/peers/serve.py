"""Serves a peer's Django project on Layover's own web server and settings."""

import logging
import sys

import waitress
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application

application = get_wsgi_application()
call_command("migrate", run_syncdb=True, verbosity=0, skip_checks=False)
logging.getLogger("waitress.queue").setLevel(logging.ERROR)
waitress.serve(application, host="127.0.0.1", port=int(sys.argv[1]), threads=int(sys.argv[2]), asyncore_use_poll=True)
