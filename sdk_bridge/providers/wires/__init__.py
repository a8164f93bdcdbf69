"""The providers' API formats ("wires"). Each builds a request's body, and parses the reply's events. No I/O."""
