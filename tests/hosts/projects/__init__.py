"""Django projects that have Layover in them. Each is a package with `settings.py` and `agents.py`."""
