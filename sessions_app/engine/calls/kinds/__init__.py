"""One file for each member of `Call.Kind`, with the same name. Each ends with the object `kind`."""
