"""Runs a page as a reader would, and checks or rewrites the outputs and figures that it shows.

python tests/tutorial_runner.py [PAGE...]    # rewrites these pages, by default all

The blocks of a page run in order, in an empty directory and a temporary virtual environment that
inherits the packages of this interpreter.

- An `sh` block runs in bash, and its last working directory persists.
- The `python` blocks share one interpreter, which restarts after a block that calls pip.
- A block whose first line is a comment with a file name (`# analysis.yaml`) is saved, and not run.
- A `text` block shows the stdout and stderr of the preceding block. A line `...` matches any lines,
  and `...` in a line matches any text in that line. Lines may be wrapped.
- `<!-- not run: REASON -->` on the line before a block skips it.
- `<!-- figure: FILE -->` on the line before an image names the PNG that the page has written. For
  an HTML file, the image is a screenshot: of its top, or of the element `FILE SELECTOR`.
"""

import io
import json
import os
import re
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
import textwrap
import venv
from collections.abc import Iterator
from contextlib import closing
from difflib import SequenceMatcher
from pathlib import Path

ROOT = Path(__file__).parents[1]
MAX_IMAGE_BYTES = 150_000
_MAX_IMAGE_SIDE = 1200
_VIEWPORT = {"width": 1200, "height": 614}
_LINE_WIDTH = 100
_ELEMENT_PATTERN = re.compile(
    r"^(?P<skip><!-- not run: [^\n]+ -->\n)?```(?P<language>\w*)\n(?P<code>.*?)^```"
    r"|^<!-- figure: (?P<source>\S+) ?(?P<selector>[^\n]*?) -->\n!\[[^]]*\]\((?P<image>[^)]+)\)",
    re.S | re.M,
)
_FILE_NAME_PATTERN = re.compile(r"# ([\w./-]+\.\w+)\n")
_PYTHON_SERVER = """
import contextlib, io, json, os, sys, traceback, types

responses = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
main_module = types.ModuleType("__main__")
for request in sys.stdin:
    code, directory = json.loads(request)
    os.chdir(directory)
    output, status = io.StringIO(), 0
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        try:
            exec(compile(code, "<page>", "exec"), vars(main_module))
        except BaseException:
            traceback.print_exc()
            status = 1
    print(json.dumps([status, output.getvalue()]), file=responses, flush=True)
"""


class PageError(AssertionError):
    """A block of a page failed, or the page shows something that the run did not produce."""


def list_pages() -> list[Path]:
    pages = [ROOT / "README.md", *ROOT.glob("docs/getting-started.md")]
    return pages + sorted(ROOT.glob("docs/tutorials/*.md"))


class Session:
    """The shell and the Python interpreter of one reader."""

    def __init__(self, temp_directory: Path) -> None:
        self.working_directory = temp_directory / "work"
        self.working_directory.mkdir()
        self._directory_record = temp_directory / "working_directory"
        self._script_directory = _create_environment(temp_directory / "venv")
        self._variables = os.environ | {
            "PATH": f"{self._script_directory}{os.pathsep}{os.environ['PATH']}",
            "VIRTUAL_ENV": str(temp_directory / "venv"),
            "PYTHONUNBUFFERED": "1",  # interleaves stdout and stderr as a terminal does
            "PYTHONUTF8": "1",
            "MPLBACKEND": "agg",
            "COLUMNS": str(_LINE_WIDTH),
        }
        self._interpreter: subprocess.Popen[str] | None = None

    def run_shell(self, code: str) -> tuple[int, str]:
        """Return the exit status and the output of `code`, which stops at its first failure."""
        if re.search(r"\bpip\b", code):
            self.close()
        process = subprocess.run(
            ["bash", "-ec", f'{code}\npwd > "$0"', self._directory_record],
            cwd=self.working_directory,
            env=self._variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )
        if process.returncode == 0:
            self.working_directory = Path(self._directory_record.read_text().rstrip("\n"))
        return process.returncode, process.stdout

    def run_python(self, code: str) -> tuple[int, str]:
        """Return 0, or 1 if `code` raised, and its output."""
        self._interpreter = interpreter = self._interpreter or subprocess.Popen(
            [self._script_directory / "python", "-c", _PYTHON_SERVER],
            cwd=self.working_directory,
            env=self._variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        )
        print(json.dumps([code, str(self.working_directory)]), file=interpreter.stdin, flush=True)
        response = interpreter.stdout.readline()
        return tuple(json.loads(response)) if response else (1, "The interpreter exited.")

    def close(self) -> None:
        if self._interpreter:
            self._interpreter.communicate()
            self._interpreter = None


def _create_environment(directory: Path) -> Path:
    """Create a virtual environment that sees this one's packages; return its script directory."""
    venv.create(directory, symlinks=True)
    paths = sysconfig.get_paths("venv", {"base": str(directory), "platbase": str(directory)})
    site_directories = site.getsitepackages()
    site_directories += [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    Path(paths["purelib"], "inherited.pth").write_text(
        "".join(f"import site; site.addsitedir({path!r})\n" for path in site_directories)
    )
    for module in "genekin", "pip", "pytest":
        script = Path(paths["scripts"], module)
        script.write_text(f'#!/bin/sh\nexec "$(dirname "$0")/python" -P -m {module} "$@"\n')
        script.chmod(0o755)
    return Path(paths["scripts"])


def _split_segments(shown_output: str) -> list[str]:
    """Return the texts between the lines `...`. The first and the last may be empty."""
    return re.split(r"^\.\.\.\n", shown_output, flags=re.M)


def _build_segment_pattern(segment: str) -> str:
    words = (re.escape(word).replace(r"\.\.\.", ".*") for word in segment.split())
    return r"\s*" + r"\s+".join(words) + r"[ \t]*\n" if segment.strip() else ""


def matches_output(shown_output: str, output: str) -> bool:
    pattern = r"(?:.*\n)*?".join(map(_build_segment_pattern, _split_segments(shown_output)))
    return re.fullmatch(pattern + r"\s*", output.rstrip() + "\n") is not None


def rewrite_output(shown_output: str, output: str) -> str:
    """Replace each outdated segment of `shown_output` by the most similar lines of `output`."""
    lines, segments, cursor = output.rstrip().splitlines(), _split_segments(shown_output), 0
    for index, segment in enumerate(segments):
        if not segment.strip() and len(segments) > 1:
            continue
        spans = [
            (start, end)
            for start in (range(cursor, len(lines) + 1) if index else [0])
            for end in (range(start, len(lines) + 1) if index < len(segments) - 1 else [len(lines)])
        ]
        start, cursor = max(spans, key=lambda span: _score_lines(segment, lines[slice(*span)]))
        if not matches_output(segment, "\n".join(lines[start:cursor])):
            segments[index] = "".join(map(_wrap_line, lines[start:cursor]))
    return "...\n".join(segments)


def _score_lines(segment: str, lines: list[str]) -> float:
    text = "\n".join(lines)
    if matches_output(segment, text):
        return 2
    return SequenceMatcher(None, segment.split(), text.split(), autojunk=False).ratio()


def _wrap_line(line: str) -> str:
    options = {"subsequent_indent": "  ", "break_long_words": False, "break_on_hyphens": False}
    return textwrap.fill(line, _LINE_WIDTH, **options) + "\n"


def _take_screenshot(source: Path, selector: str) -> bytes:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport=_VIEWPORT | ({"height": 900} if selector else {}))
        tab.goto(source.as_uri(), wait_until="networkidle")
        if tab.locator("#legend").count():
            tab.wait_for_selector("#legend b")  # the heat map is decoded asynchronously
        return (tab.locator(selector).first if selector else tab).screenshot()


def _write_image(source: Path, selector: str, target: Path) -> None:
    """Write `source` as a palette PNG, scaled down until it has at most `MAX_IMAGE_BYTES`."""
    from PIL import Image

    is_html = source.suffix == ".html"
    image = Image.open(io.BytesIO(_take_screenshot(source, selector)) if is_html else source)
    image = image.convert("RGB")
    width = int(image.width * min(_MAX_IMAGE_SIDE / max(image.size), 1))
    target.parent.mkdir(parents=True, exist_ok=True)
    while True:
        size = width, round(image.height * width / image.width)
        scaled_image = image.resize(size, Image.Resampling.LANCZOS)
        for color_count in 256, 48:
            scaled_image.quantize(color_count, Image.Quantize.FASTOCTREE).save(target)
            if target.stat().st_size <= MAX_IMAGE_BYTES:
                return
        width = int(0.9 * width)


def _run_elements(page: Path, session: Session, update: bool) -> Iterator[tuple[int, int, str]]:
    """Run the page, and yield the span and the new text of each outdated output, if `update`."""
    text, output = page.read_text("utf-8"), None
    for element in _ELEMENT_PATTERN.finditer(text):
        line_number = text.count("\n", 0, element.start()) + 1
        location, language, code = f"{page}:{line_number}", element["language"], element["code"]
        if element["image"]:
            if not (source := session.working_directory / element["source"]).exists():
                raise PageError(f"{location}: the page has not written {element['source']}")
            if update:
                _write_image(source, element["selector"], page.parent / element["image"])
        elif element["skip"]:
            output = None
        elif file_name := _FILE_NAME_PATTERN.match(code):
            path = session.working_directory / file_name[1]
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(code, "utf-8")
        elif language in ("sh", "python"):
            status, output = (session.run_shell if language == "sh" else session.run_python)(code)
            if status:
                raise PageError(f"{location}: exit status {status}\n{code}\n{output}")
        elif language != "text" or output is None:
            raise PageError(f"{location}: this block is not a command, a file or an output")
        elif not matches_output(code, output):
            if not update:
                raise PageError(
                    f"{location}: the page shows\n{code}\nbut the output is\n{output}\n"
                    "If that is right, run `make update-tutorials`."
                )
            yield *element.span("code"), rewrite_output(code, output)


def run_page(page: Path, temp_directory: Path, *, update: bool = False) -> None:
    """Run `page`. Without `update`, raise `PageError` at the first outdated output."""
    with closing(Session(temp_directory)) as session:
        replacements = list(_run_elements(page, session, update))
    if replacements:
        text = page.read_text("utf-8")
        for start, end, output in reversed(replacements):
            text = text[:start] + output + text[end:]
        page.write_text(text, "utf-8")


def main() -> None:
    for page in [Path(argument).resolve() for argument in sys.argv[1:]] or list_pages():
        with tempfile.TemporaryDirectory() as temp_directory:
            run_page(page, Path(temp_directory), update=True)
        print(f"Updated {page}. Check its prose against the new outputs.", flush=True)


if __name__ == "__main__":
    main()
