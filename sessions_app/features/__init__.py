"""The features that are built on the engine, one package each. The engine imports none of them."""
