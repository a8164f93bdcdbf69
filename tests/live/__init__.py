"""The README's refund on a real language model. It is no part of `make test`."""
