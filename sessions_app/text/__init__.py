"""Reading, comparing and formatting text. No module here knows of a session."""
