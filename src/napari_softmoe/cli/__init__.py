"""One file per command: parse, call, print. Each imports what it needs only when it runs."""
