"""Pub/sub for a session's followers: that its rows have changed, and pieces of what its model is writing.

Any message may be lost. A follower then learns the same from the database, a little later.
"""
