"""The remote-agent protocol of eve."""
