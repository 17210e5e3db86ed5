"""Runs a test body where a segfault, a hang or a memory blow-up cannot take the run down.

There are up to four kinds of process:

- The *parent* is pytest, an xdist worker or a command. It draws the cases and gives them to a runner
  (`runners.py`). The runner sends each to a child and watches its time and memory (`supervision.py`,
  `resources.py`).
- The *child* runs the test body on one case after another, until it dies or is replaced (`child.py`,
  `observer.py`). It writes its output, its stacks and its current phase to files that outlast it (`wire.py`,
  `stacks.py`), from which the parent describes a death (`post_mortem.py`).
- A child is a fork of the parent where that is safe (`launcher.py`). If the parent has threads, or runs on macOS,
  a *fork server* is started in its place: a new interpreter that sets the test up again and forks the children
  (`fork_server.py`). If that has threads too, `unsafe_forks.py` says what happens.
- A *reaper* only waits for the parent to end, and then kills what it has left behind (`reaper.py`).
"""
