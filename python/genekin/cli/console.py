"""Prints a command's output as text or as JSON. Results go to stdout, and all else to stderr."""

import json
import math
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any, NamedTuple


class CommandOutput(NamedTuple):
    """The return value of a command. A command itself prints nothing."""

    lines: Sequence[str]
    """The text for stdout."""
    json_fields: Mapping[str, Any]
    """The object that `--json` prints instead. See `to_json_value` for the accepted types."""
    warnings: Sequence[str] = ()
    errors: Sequence[str] = ()
    """Failures that did not prevent the output."""
    exit_status: int = 0
    is_json_document: bool = False
    """Whether `json_fields` follows an external standard, so that no field may be added."""


def build_error_output(message: str, exit_status: int) -> CommandOutput:
    return CommandOutput([], {}, errors=message.splitlines(), exit_status=exit_status)


def print_output(output: CommandOutput, *, is_json: bool, is_quiet: bool) -> None:
    """Print `output`. `is_quiet` suppresses the text and the warnings, but not JSON or errors."""
    _print_messages("note", () if is_quiet else output.warnings)
    _print_messages("error", output.errors)
    if is_json:
        print_json(output)
    elif not is_quiet:
        for line in output.lines:
            print(escape_control_characters(line))


def print_json(output: CommandOutput) -> None:
    fields = dict(output.json_fields)
    if not output.is_json_document:
        fields |= {
            "exit_status": output.exit_status,
            "warnings": output.warnings,
            "errors": output.errors,
        }
    print(json.dumps(to_json_value(fields), indent=1, allow_nan=False))


def to_json_value(value: Any) -> Any:
    """Convert `value` to the types of strict JSON.

    NaN and infinities become None, a data frame becomes a list of row objects, a dataclass or a
    named tuple becomes an object, and an unknown type, such as a path, becomes its `str`.
    """
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Mapping):
        return {str(key): to_json_value(item) for key, item in value.items()}
    # These tests use attributes, since this module must load without numpy and pandas.
    if hasattr(value, "__dataclass_fields__"):
        return {name: to_json_value(getattr(value, name)) for name in value.__dataclass_fields__}
    if hasattr(value, "_asdict"):
        return to_json_value(value._asdict())
    if hasattr(value, "iterrows"):
        return to_json_value(value.astype(object).where(value.notna(), None).to_dict("records"))
    if hasattr(value, "tolist"):
        return to_json_value(value.tolist())
    return list(map(to_json_value, value)) if isinstance(value, list | tuple) else str(value)


@contextmanager
def redirect_stdout_to_stderr(*, includes_descriptor: bool) -> Iterator[None]:
    """Send whatever a plugin prints to stderr.

    `includes_descriptor` also redirects file descriptor 1, which subprocesses and native code
    write to. Set it only in a dedicated process.
    """
    saved_descriptor = None
    if includes_descriptor and sys.stdout and sys.stderr:
        saved_descriptor = os.dup(1)
        os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        if saved_descriptor is not None:
            sys.stdout.flush()
            os.dup2(saved_descriptor, 1)
            os.close(saved_descriptor)


def _print_messages(kind: str, messages: Iterable[str]) -> None:
    for message in messages:
        print(f"{kind}: {escape_control_characters(message)}", file=sys.stderr)


def escape_control_characters(text: str) -> str:
    """Escape control characters, so that the terminal does not interpret those in a user's ids."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
