"""Validates and serializes the settings of plugins and configs, and formats their errors."""

import os
import re
import typing
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import pydantic
from pydantic import BeforeValidator, PlainSerializer, SerializationInfo, ValidationInfo
from pydantic_core import ErrorDetails, PydanticSerializationError

from genekin.contract.attribute_docstrings import read_attribute_docstrings
from genekin.data.sample_quality import SampleSwapError
from genekin.errors import InputError, find_closest_name, format_unknown_name
from genekin.runtime import dependencies

KeyPath = tuple[str | int, ...]
"""The path to a value in nested mappings and lists."""


class SettingsError(InputError):
    """One or more error messages, each with the key path that it refers to."""

    def __init__(self, keyed_messages: Sequence[tuple[KeyPath, str]]) -> None:
        super().__init__(keyed_messages)
        self.errors = keyed_messages

    def __str__(self) -> str:
        return "\n".join(
            f"{format_key_path(key)}: {message}" if key else message for key, message in self.errors
        )


def format_key_path(key: KeyPath) -> str:
    """Join the mapping keys of `key` with dots, omitting list indices."""
    return ".".join(part for part in key if isinstance(part, str))


@contextmanager
def attribute_errors_to(*key: str | int) -> Iterator[None]:
    """Prefix `key` to the key path of any `InputError` raised within the context."""
    try:
        yield
    except SampleSwapError:
        raise
    except InputError as error:
        errors = error.errors if isinstance(error, SettingsError) else [((), str(error))]
        raise SettingsError([((*key, *inner), message) for inner, message in errors]) from None


class ErrorCollector:
    """Collects errors, so that all are reported at once."""

    def __init__(self) -> None:
        self._errors: list[tuple[KeyPath, str]] = []

    @contextmanager
    def capture_errors(self, *key: str | int) -> Iterator[None]:
        """Record under `key`, and suppress, an `InputError` raised within the context."""
        try:
            with attribute_errors_to(*key):
                yield
        except SettingsError as error:
            self._errors += error.errors

    def raise_if_any(self) -> None:
        """Raise a `SettingsError` with the distinct recorded errors, if there are any."""
        if self._errors:
            raise SettingsError(list(dict.fromkeys(self._errors)))


class Settings(pydantic.BaseModel):
    """The base class of every plugin's settings. A field's docstring is its help text.

    Instances are immutable, and unknown keys are rejected. Keys and the strings of a `Literal` are
    case-insensitive.
    """

    model_config = pydantic.ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        protected_namespaces=(),
        defer_build=True,
    )

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        super().__pydantic_init_subclass__(**options)
        for name, docstring in read_attribute_docstrings(cls).items():
            if (field := cls.model_fields.get(name)) and field.description is None:
                field.description = docstring

    @pydantic.model_validator(mode="before")
    @classmethod
    def _normalize_case(cls, raw_settings: object) -> object:
        if not isinstance(raw_settings, Mapping):
            return raw_settings
        field_names = {name.casefold(): name for name in cls.model_fields}
        normalized: dict[object, object] = {}
        for key, value in raw_settings.items():
            name = field_names.get(str(key).casefold(), key)
            if name in normalized:
                raise ValueError(f"{name!r} is given twice")
            if name in cls.model_fields and isinstance(value, str):
                choices = _list_literal_strings(cls.model_fields[name].annotation)
                by_folded_choice = {choice.casefold(): choice for choice in choices}
                value = by_folded_choice.get(value.casefold(), value)
            normalized[name] = value
        return normalized


def _list_literal_strings(annotation: object) -> list[str]:
    """Return the strings that a `Literal`, or a union that contains one, allows."""
    arguments = typing.get_args(annotation)
    if typing.get_origin(annotation) is Literal:
        return [choice for choice in arguments if isinstance(choice, str)]
    return [choice for argument in arguments for choice in _list_literal_strings(argument)]


class CommandLineValue(str):
    """A value from `--set`. As a path, it is relative to the working directory."""


def resolve_input_file(raw_path: object, directory: Path | None = None) -> Path:
    """Return the absolute path of a file relative to `directory`, and record the dependency."""
    if not isinstance(raw_path, str | os.PathLike):
        raise InputError(f"expected the path of a file, not {raw_path!r}")
    base = Path() if directory is None or isinstance(raw_path, CommandLineValue) else directory
    path = base / os.path.expanduser(raw_path)  # noqa: PTH111 - Path's raises on an unknown user
    try:
        if path.is_file():
            dependencies.record_dependency((dependencies.FILE_KIND, str(path.absolute())))
            return path.absolute()
        if path.exists():
            raise InputError(f"{path} is not a file")
        siblings = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    closest = find_closest_name(path.name, siblings)
    hint = f" Did you mean {closest!r}?" if closest else ""
    raise InputError(f"there is no file {path}.{hint}")


def format_relative_path(path: Path, directory: Path, parent: Path | None = None) -> str:
    """Return `path` as a config in `directory` names it. Links resolve only down to `parent`."""
    parent = parent or path.parent
    try:
        resolved = parent.resolve() / path.relative_to(parent)
        relative = Path(os.path.relpath(resolved, directory.resolve())).as_posix()
    except ValueError:  # on another Windows drive
        relative = path.as_posix()
    if (escaped := escape_path(relative)) != relative:
        raise InputError(
            f"the path {escaped} is not valid UTF-8, so a config cannot name it. Rename it."
        )
    return relative


def escape_path(path: str) -> str:
    """Return `path` with each byte that is not UTF-8 written as a backslash escape."""
    return os.fsencode(path).decode(errors="backslashreplace")


def _validate_input_file(raw_path: object, info: ValidationInfo) -> Path:
    return resolve_input_file(raw_path, (info.context or {}).get("directory"))


def _serialize_input_file(path: object, info: SerializationInfo) -> object:
    if not isinstance(path, Path):  # another member of a union
        return path
    return (info.context or {}).get("serialize_path", str)(path)


InputFile = Annotated[
    Path,
    BeforeValidator(_validate_input_file),
    PlainSerializer(_serialize_input_file, when_used="json"),
]
"""The type of a setting that names an existing file. The path is relative to the config, and the
file's checksum is recorded."""

SettingsT = TypeVar("SettingsT", bound=Settings)


def parse_settings(
    model: type[SettingsT],
    raw_settings: object,
    directory: Path | None = None,
    extra_keys: Sequence[str] = (),
) -> SettingsT:
    """Validate settings. Errors also suggest `extra_keys`, which the caller handles."""
    try:
        return model.model_validate(
            {} if raw_settings is None else raw_settings, context={"directory": directory}
        )
    except pydantic.ValidationError as error:
        messages: dict[KeyPath, str] = {}
        for detail in error.errors():
            messages.setdefault(detail["loc"][:1], _format_error(detail, model, extra_keys))
        raise SettingsError(list(messages.items())) from None


def _format_unknown_setting(
    key: object, value: object, model: type[Settings], extra_keys: Sequence[str]
) -> str:
    """Format the error, and name the setting that accepts a word of `key` or `value` as a value."""
    names = [*extra_keys, *model.model_fields]
    message = format_unknown_name("setting", key, names)
    words = re.split(r"[\W_]+", f"{key} {value if isinstance(value, str) else ''}".casefold())
    suggestions = [
        f"`{name}: {choice}`"
        for name, field in model.model_fields.items()
        for choice in _list_literal_strings(field.annotation)
        if choice in words
    ]
    if len(suggestions) != 1 or find_closest_name(str(key), names):
        return message
    return message.replace(" Choose from:", f" Did you mean {suggestions[0]}? Choose from:", 1)


def _format_error(detail: ErrorDetails, model: type[Settings], extra_keys: Sequence[str]) -> str:
    error_type, key, value = detail["type"], detail["loc"], detail["input"]
    field = model.model_fields.get(str(key[0])) if key else None
    if error_type in ("extra_forbidden", "invalid_key") and len(key) == 1:
        return _format_unknown_setting(key[0], value, model, extra_keys)
    if error_type == "missing":
        return f"this setting is required. {field.description or '' if field else ''}".strip()
    if error_type == "literal_error" and field:
        return format_unknown_name("value", value, _list_literal_strings(field.annotation))
    if error_type == "model_type":
        keys = ", ".join([*extra_keys, *model.model_fields]) or "none"
        return f"expected `key: value` settings, not {value!r}. The keys are: {keys}."
    if error_type in ("value_error", "assertion_error"):
        return str(detail["ctx"]["error"])
    prefix = f"{format_key_path(key[1:])}: " if error_type == "extra_forbidden" else ""
    constraint = detail["msg"].removeprefix("Input ").split(", unable to")[0]
    return f"{prefix}{constraint[0].lower()}{constraint[1:]}, not {value!r}"


def split_keys(
    raw_settings: Mapping[Any, Any], selected_keys: Collection[str]
) -> tuple[dict[str, Any], dict[Any, Any]]:
    """Return the entries whose keys are in `selected_keys`, ignoring case, and the others."""
    selected, remaining = {}, {}
    for key, value in raw_settings.items():
        name = str(key).casefold()
        if name in selected:
            raise SettingsError([((key,), "this key is given twice")])
        if name in selected_keys:
            selected[name] = value
        else:
            remaining[key] = value
    return selected, remaining


def dump_settings(
    settings: Settings, directory: Path, files: list[Path] | None = None
) -> dict[str, Any]:
    """Return JSON values, with paths relative to `directory`. Append the paths to `files`."""

    def serialize_path(path: Path) -> str:
        if files is not None:
            files.append(path)
        return format_relative_path(path, directory)

    return dump_settings_with(settings, serialize_path)


def dump_settings_with(
    settings: Settings, serialize_path: Callable[[Path], object]
) -> dict[str, Any]:
    """Return JSON values, with each input file converted by `serialize_path`."""
    try:
        return settings.model_dump(mode="json", context={"serialize_path": serialize_path})
    except PydanticSerializationError as error:
        if isinstance(error.__cause__, InputError):
            raise error.__cause__ from None
        raise
