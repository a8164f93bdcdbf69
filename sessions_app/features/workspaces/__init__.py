"""A session's folder: storing what its built-in tools change, rebuilding it on any worker, and fencing it in."""
