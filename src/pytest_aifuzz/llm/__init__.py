"""The model pipeline behind `aifuzz llm`.

A step in `steps` makes tasks. `task_runner` puts each to a model in a `dialogue`, and stores the answers that pass
`validation` and are no `duplicates`.
"""
