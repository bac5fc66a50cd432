"""A pipeline's features.py and model.py as data: writing them, editing them and running them in the sandbox.

To add:

- a learner: learners.py, whose docstring has the steps
- a kind of feature spec: specs.py; render.py writes its code and its description
- a built-in feature: builtin/features.py; start.py fills its lists and describes its columns
- a clinical score or formula: formulary/scores.toml or formulary/formulas.toml

pipeline.py and source.py hold and edit the source, and start.py writes the first one. runner.py sends
functions to worker.py in the sandbox, and features.py checks what comes back. definitions.py looks up what a
column means.
"""
