"""A release's report, and the trajectory reader's pages.

`gather` reduces a run to `Evidence`, aggregates that `privacy` has cleared of small counts and of words from
records. `files` writes the page from that alone, with `plots` and templates/. `rebuild` adds to the evidence
of an existing release.

To add a section, give `Evidence` a field with a default, fill it in `gather`, and show it in a template.
"""
