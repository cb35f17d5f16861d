"""Run the README and the tutorials against the installed genekin. See `tutorial_runner`."""

import re
import sys

import pytest

from tutorial_runner import (
    MAX_IMAGE_BYTES,
    PageError,
    list_pages,
    matches_output,
    rewrite_output,
    run_page,
)

PAGES = list_pages()
OUTPUT = "note: first\nFound 6 clusters of genes.\nz is 12.5\nReport: results\n"
requires_bash = pytest.mark.skipif(sys.platform == "win32", reason="the pages' commands need bash")


@requires_bash
@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_runs_and_shows_the_real_output(page, tmp_path):
    run_page(page, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_images_are_small(page):
    images = re.findall(r"!\[[^]]*\]\(([^)]+)\)", page.read_text("utf-8"))
    assert [name for name in images if (page.parent / name).stat().st_size > MAX_IMAGE_BYTES] == []


@pytest.mark.parametrize(
    ("shown_output", "expected"),
    [
        (OUTPUT, True),
        ("...\nFound 6 clusters\n  of genes.\n...\n", True),
        ("note: ...\n...\nz is ...\nReport: results\n...\n", True),
        ("...\nFound 7 clusters of genes.\n...\n", False),
        ("...\nFound 6 clusters\n...\n", False),
        ("...\nz is 12\n...\n", False),
        ("Found 6 clusters of genes.\n...\n", False),
        ("...\nz is 12.5\n", False),
        ("note: ...\nReport: results\n", False),
        ("...\nz is 12.5\n...\nFound 6 clusters of genes.\n...\n", False),
        ("", False),
    ],
)
def test_output_matching(shown_output, expected):
    assert matches_output(shown_output, OUTPUT) is expected


def test_rewriting_retains_ellipses():
    shown_output = "...\nFound 5 clusters of genes.\n...\nReport: ...\n"
    assert rewrite_output(shown_output, OUTPUT) == shown_output.replace("5", "6")
    assert rewrite_output("", OUTPUT) == OUTPUT


@requires_bash
def test_blocks_share_state_and_an_outdated_output_fails_until_updated(tmp_path_factory):
    page = tmp_path_factory.mktemp("docs") / "page.md"
    page.write_text(
        "```sh\nmkdir study && cd study\n```\n```yaml\n# k.yaml\n6\n```\n"
        "<!-- not run: it fails -->\n```sh\nfalse\n```\n"
        "```python\nk = open('../study/k.yaml').read().split()[-1]\n```\n"
        "```python\nprint('k is', k)\n```\n```text\nk is 5\n```\n"
    )
    with pytest.raises(PageError, match="but the output is\nk is 6"):
        run_page(page, tmp_path_factory.mktemp("run"))
    run_page(page, tmp_path_factory.mktemp("run"), update=True)
    assert page.read_text().endswith("```text\nk is 6\n```\n")


@requires_bash
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("```sh\nfalse\ntrue\n```\n", "exit status 1"),
        ("```python\n1 / 0\n```\n", "ZeroDivisionError"),
        ("```text\nk is 5\n```\n", "not a command"),
        ("<!-- figure: absent.png -->\n![A figure](figure.png)\n", "not written absent.png"),
    ],
)
def test_a_broken_page_fails(text, message, tmp_path):
    (page := tmp_path / "page.md").write_text(text)
    with pytest.raises(PageError, match=message):
        run_page(page, tmp_path)
