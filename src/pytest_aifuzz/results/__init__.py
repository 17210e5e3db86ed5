"""The result directory: saved findings, corpora, known issues, and merging those of several runs."""
