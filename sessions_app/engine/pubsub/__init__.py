"""News for those who follow a session: that its rows have changed, and pieces of what its model is writing.

Any of it may be lost. A follower then learns the same from the database, a little later.
"""
