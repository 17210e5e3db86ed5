"""The built-in compilers. Each is registered through the entry point that third parties use."""
