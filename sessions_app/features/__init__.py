"""What is built on the engine, one package for each feature. The engine imports none of them."""
