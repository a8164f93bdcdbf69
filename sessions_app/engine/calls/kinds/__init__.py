"""One file for each member of `Call.Kind`, with the same name. Each ends with the object `kind`.

A call that a watched server ends has its variant before that name.
"""
