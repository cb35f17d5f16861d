"""Adds a page for each repository file or directory that the manual links to.

The site is read offline, so such a link cannot point to a source host.
"""

from collections.abc import Iterator
from html import escape
from pathlib import Path

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx

_LANGUAGES = {
    ".cff": "yaml",
    ".md": "markdown",
    ".py": "python",
    ".rs": "rust",
    ".toml": "toml",
    ".yaml": "yaml",
    ".yml": "yaml",
}
_linked_paths: set[Path] = set()


def _get_page_name(app: Sphinx, path: Path) -> str:
    return f"repository/{path.relative_to(app.srcdir).as_posix()}"


def _is_source_file(path: Path) -> bool:
    return path.is_file() and (path.suffix in _LANGUAGES or not path.suffix)


def _find_target(app: Sphinx, node: nodes.Element) -> Path:
    """Return the path of a link that MyST has parsed as a document, a download or a label."""
    if node.get("refdomain") == "doc":
        return app.srcdir / f"{node['reftarget']}.md"
    return (app.env.doc2path(app.env.docname).parent / node["reftarget"]).resolve()


def replace_links(app: Sphinx, doctree: nodes.document) -> None:
    link_types = addnodes.pending_xref, addnodes.download_reference
    for node in list(doctree.findall(lambda node: isinstance(node, link_types))):
        if node.get("reftype") != "myst" or node["reftarget"] in app.env.found_docs:
            continue
        path = _find_target(app, node)
        # Sphinx offers any other file as a download, and reports a missing one.
        if path.is_relative_to(app.srcdir) and (path.is_dir() or _is_source_file(path)):
            _linked_paths.add(path)
            uri = app.builder.get_relative_uri(app.env.docname, _get_page_name(app, path))
            link_text = node.children[0].children
            node.replace_self(nodes.reference("", "", *link_text, internal=True, refuri=uri))


def _list_source_files(directory: Path) -> list[Path]:
    return sorted(
        path
        for path in directory.rglob("*")
        if path.suffix in _LANGUAGES
        and not any(part[0] == "." or part == "build" for part in path.relative_to(directory).parts)
    )


def _render_directory(app: Sphinx, directory: Path) -> str:
    items = []
    for file in _list_source_files(directory):
        uri = app.builder.get_relative_uri(
            _get_page_name(app, directory), _get_page_name(app, file)
        )
        items.append(f'<li><a href="{uri}">{escape(file.relative_to(directory).as_posix())}</a>')
    return f"<ul>{''.join(items)}</ul>"


def _render_file(app: Sphinx, file: Path) -> str:
    language = _LANGUAGES.get(file.suffix, "text")
    html = app.builder.highlighter.highlight_block(file.read_text("utf-8"), language, force=True)
    return f'<div class="highlight-{language}">{html}</div>'


def collect_pages(app: Sphinx) -> Iterator[tuple[str, dict[str, str], str]]:
    listed_files = {file for path in _linked_paths for file in _list_source_files(path)}
    for path in sorted(_linked_paths | listed_files):
        title = escape(path.relative_to(app.srcdir).as_posix())
        content = _render_directory(app, path) if path.is_dir() else _render_file(app, path)
        context = {"title": title, "body": f"<h1>{title}</h1>{content}"}
        yield _get_page_name(app, path), context, "page.html"


def setup(app: Sphinx) -> None:
    app.connect("doctree-read", replace_links, priority=400)  # before downloads are collected
    app.connect("html-collect-pages", collect_pages)
