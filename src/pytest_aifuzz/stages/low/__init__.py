"""Stage low: programs that give a compiler's low-level passes work, after HARMONY."""
