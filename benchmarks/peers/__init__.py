"""What Layover is measured against, each written as its own documentation recommends."""
