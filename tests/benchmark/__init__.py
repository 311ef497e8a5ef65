"""codeward beside its peers, and against its own targets. Run it with `scripts/benchmark`."""
