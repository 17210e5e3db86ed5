"""Records the passes that a test runs, and cuts those calls into patterns."""
