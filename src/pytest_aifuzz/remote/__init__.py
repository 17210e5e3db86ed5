"""Calls functions in another Python interpreter.

- `interpreter.py` is our end of the connection, and `server.py` is the program at the other end. It serves a
  *driver*: a module that is sent as text, so that the interpreter needs nothing of ours installed.
- `helper.py` builds on that to run functions of this package in a process that may crash.
- `request.py` has a case as plain data, for any process that runs this package.
"""
