"""The remote-agent wire of eve."""
