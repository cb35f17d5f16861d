"""Configures Sphinx for `make docs`.

The source directory is the repository's root, so that the pages link to one another, and to the
changelog, by the same relative paths in the repository and on the site.
"""

import sys
from pathlib import Path

from pygments.lexers import PythonLexer
from sphinx.application import Sphinx

from genekin import __version__

sys.path.insert(0, str(Path(__file__).parent))

project = "genekin"
release = __version__
root_doc = "docs/index"
include_patterns = ["docs", "docs/**", "CHANGELOG.md", "CONTRIBUTING.md"]
source_suffix = {".md": "markdown"}
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "generated_sections",
    "navigation",
    "repository_links",
]

myst_heading_anchors = 4
smartquotes = False  # it would turn --flag into a dash
default_role = "literal"
highlight_language = "text"

add_module_names = False
autodoc_typehints = "none"  # the docstrings give the types
napoleon_google_docstring = False
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"genekin {release}"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_copy_source = False
html_domain_indices = False
html_show_copyright = False
html_show_sphinx = False
html_show_search_summary = False  # summaries need fetch(), which browsers block for file:// URLs
templates_path = ["templates"]
html_additional_pages = {"index": "redirect.html"}


def setup(app: Sphinx) -> None:
    app.add_lexer("snakemake", PythonLexer)
