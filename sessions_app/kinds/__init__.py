"""The built-in kinds of call, one in each module. `sessions_app/installed.py` registers them."""
