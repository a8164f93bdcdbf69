"""The Agent2Agent protocol over JSON-RPC. Only `protocol.py` and `versions.py` can be imported without its extra."""
