"""`aifuzz mine`: takes operator instances and patterns from other projects' tests."""
