"""The wires that Layover speaks. Nothing here imports Django or Celery."""
