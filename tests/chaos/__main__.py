import argparse
import sys
from functools import partial

from tests.support import clis
from tests.support.network import keep_to_loopback

from .run import run

parser = argparse.ArgumentParser(prog="make chaos")
parser.add_argument("--turns", type=int, default=1000)
parser.add_argument("--faults", type=int, default=100)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--pgbouncer", action="store_true", help="reach PostgreSQL through it, in transaction mode")
parser.add_argument("--log", help="a file for what the servers and workers logged")
arguments = parser.parse_args()

clis.cli()
keep_to_loopback()
report = run(**vars(arguments), say=partial(print, flush=True))
print(f"\n{report}")
sys.exit(not report.passed)
