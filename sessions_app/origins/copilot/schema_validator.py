"""A program that reads a schema and a value as one JSON array, and prints what is wrong with the value, if anything.

A caller's `pattern` or `$ref` can take exponential time. In a worker, a pattern would hold the interpreter's lock
and so stop every lease from being renewed. Here it only meets the CPU limit that is the first argument.
"""

import json
import resource
import sys

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from jsonschema.validators import validator_for
from referencing import Registry

if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CPU, (int(sys.argv[1]),) * 2)
    schema, value = json.load(sys.stdin.buffer)
    validator = validator_for(schema, Draft202012Validator)(schema, registry=Registry())  # so a `$ref` fetches nothing
    error = best_match(validator.iter_errors(value))
    print(json.dumps(error and f"at {error.json_path[:300]}, {error.message[:300]}."))
