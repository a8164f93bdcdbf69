import argparse
import signal
import sys
import time
from contextlib import suppress

from tests.support import clis
from tests.support.network import free_port, keep_to_loopback

from . import local_model, refund

WIRES = {
    "completions": {"wire_api": "completions"},
    "responses": {"wire_api": "responses"},
    "anthropic": {"type": "anthropic"},
}
SERVING_PORT = 8401


def passes(title, model, **provider):
    began = time.monotonic()
    try:
        answer = refund.play(model, **provider)
    except refund.Failed as failure:
        print(f"FAILED {title}: {failure}", flush=True)
        return False
    seconds = time.monotonic() - began
    print(f"ok     {title}: parked, killed, approved and completed in {seconds:.0f} s: {answer!r}", flush=True)
    return True


def on_the_local_model():
    command = local_model.fetch()
    clis.cli()
    keep_to_loopback()
    with local_model.serving(command, free_port()) as url:
        outcomes = [passes(wire, local_model.NAME, base_url=url, **fields) for wire, fields in WIRES.items()]
    return all(outcomes)


def serve():
    with local_model.serving(local_model.fetch(), SERVING_PORT) as url, suppress(KeyboardInterrupt):
        print(f"The model {local_model.NAME} is at {url}. Ctrl-C stops it.", flush=True)
        signal.pause()


parser = argparse.ArgumentParser(prog="make live", description="The README's refund on a real model.")
parser.add_argument("--serve", action="store_true", help=f"only serve the local model, on port {SERVING_PORT}")
own = parser.add_argument_group("on your own provider, with its key in LIVE_API_KEY")
own.add_argument("--base-url")
own.add_argument("--model")
own.add_argument("--type", choices=["openai", "azure", "anthropic"], default="openai")
own.add_argument("--wire-api", choices=["completions", "responses"])
own.add_argument("--azure-api-version")
provider = vars(parser.parse_args())
only_serve, model = provider.pop("serve"), provider.pop("model")
if bool(model) != bool(provider["base_url"]):
    parser.error("--base-url and --model go together")

signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped too
if only_serve:
    serve()
else:
    sys.exit(not (passes(model, model, **provider) if model else on_the_local_model()))
