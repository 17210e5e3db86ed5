"""The vocabulary that all other packages share. Importing it loads neither NumPy nor a compiler."""
