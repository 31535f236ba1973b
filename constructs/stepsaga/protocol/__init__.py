"""What the compiler, the runtime and the client agree on: stored records, operations and error names."""
