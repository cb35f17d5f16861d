"""Derives the sidebar from docs/index.md, so that the index stays plain Markdown.

Each second-level heading is a group. Each table row that starts with a link is a page of the group.
"""

import re

from sphinx.application import Sphinx

_ROW_LINK_PATTERN = re.compile(r"^\| \[([^]]+)\]\(([^)#]+)\.md\)", re.M)


def append_toctrees(app: Sphinx, docname: str, source: list[str]) -> None:
    if docname != app.config.root_doc:
        return
    toctrees = []
    for section in source[0].split("\n## ")[1:]:
        caption = section.partition("\n")[0]
        entries = [f"{title} <{path}>" for title, path in _ROW_LINK_PATTERN.findall(section)]
        toctrees += ["```{toctree}", ":hidden:", f":caption: {caption}", "", *entries, "```"]
    # Before the first section, so that the pages are not nested under one.
    source[0] = source[0].replace("\n## ", "\n".join(["", *toctrees, "", "## "]), 1)


def setup(app: Sphinx) -> None:
    app.connect("source-read", append_toctrees)
