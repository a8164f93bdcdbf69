"""The origin whose sessions Layover's workers run on a Copilot runtime, from one checkpoint to the next.

It is the only code that talks to a runtime about them.
"""
