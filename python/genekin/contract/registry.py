"""Discovers and looks up plugins. Built-in and third-party plugins use the same entry points."""

import copyreg
import functools
import pkgutil
import re
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar, cast

import pluggy

from genekin.contract.declarations import (
    CONTRACT,
    PLUGIN_KINDS,
    Algorithm,
    Plugin,
    Transform,
    Validator,
)
from genekin.contract.settings import Settings, attribute_errors_to, parse_settings
from genekin.errors import InputError, emit_warnings, format_unknown_name
from genekin.runtime.locks import Lock

PluginT = TypeVar("PluginT", bound=Plugin)
ConfigurableT = TypeVar("ConfigurableT", Transform, Validator)

hookimpl = pluggy.HookimplMarker("genekin")
"""The decorator of a hook, such as `genekin_algorithms`, that returns a list of declarations."""
_hookspec = pluggy.HookspecMarker("genekin")

SAFE_NAME = re.compile(r"[a-z][a-z0-9_]*")


class HookSpecs:
    """The hook specifications. Each hook returns a list of declarations of its kind."""

    @_hookspec
    def genekin_algorithms(self) -> None: ...
    @_hookspec
    def genekin_metrics(self) -> None: ...
    @_hookspec
    def genekin_validators(self) -> None: ...
    @_hookspec
    def genekin_transforms(self) -> None: ...
    @_hookspec
    def genekin_readers(self) -> None: ...
    @_hookspec
    def genekin_simulations(self) -> None: ...
    @_hookspec
    def genekin_recipes(self) -> None: ...


@dataclass(frozen=True)
class Origin:
    """The package and the module that declare a plugin."""

    package: str
    version: str
    module: str
    loaded_ns: int = field(default_factory=time.time_ns)

    def __str__(self) -> str:
        return f"{self.package} {self.version} ({self.module})" if self.version else self.package


SCRIPT_ORIGIN = Origin("a script or notebook", "", "__main__")


@dataclass(frozen=True)
class PluginReference:
    """What a hook may return in place of a declaration, to import it only on first use.

    Parameters
    ----------
    name : str
        The name of the plugin.
    target : str
        `package.module:attribute`. The attribute is the declaration, or a list that contains it.
    """

    name: str
    """The name of the plugin."""
    target: str
    """The location of the declaration."""


_import_lock = Lock()


class Registry:
    """The plugins by kind and name, each with its origin."""

    def __init__(self) -> None:
        self.load_errors: list[str] = []
        """A message for each module that could not be loaded."""
        self.token = uuid.uuid4().hex
        """Identifies this instance, to detect whether a Dask worker shares it."""
        self._modules: list[object] = []
        self._entries: dict[tuple[str, str], list[tuple[Plugin | PluginReference, Origin]]] = {}

    def add_module(self, load: Callable[[], object], origin: Origin) -> None:
        """Add all of a module's plugins or, if it fails to load, record the error and add none."""
        try:
            module = load()
            if any(module is other for other in self._modules):
                return
            self._modules.append(module)
            declarations = _call_hooks(module)
        except (Exception, SystemExit) as error:
            self._record_load_error(f"the plugins of {origin}", error)
            return
        for kind, plugin in declarations:
            self._entries.setdefault((kind.kind, plugin.name), []).append((plugin, origin))

    def _record_load_error(self, subject: str, error: BaseException) -> None:
        cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
        if isinstance(error, ImportError) and (error.name or "").split(".")[0] == "genekin":
            cause += f". It may be built for another plugin contract than {CONTRACT}"
        self.load_errors.append(f"{subject} could not be loaded. {cause}")

    def _resolve_entry(self, kind: type[Plugin], name: str) -> None:
        """Replace a reference by its declaration. If that fails, record the error and remove it."""
        with _import_lock:
            match self._entries.get(key := (kind.kind, name)):
                case [(PluginReference() as reference, origin)]:
                    try:
                        self._entries[key] = [(_import_plugin(kind, reference), origin)]
                    except (Exception, SystemExit) as error:
                        del self._entries[key]
                        self._record_load_error(f"the {kind.kind} {name!r} of {origin}", error)

    def register(self, *plugins: Plugin) -> None:
        """Add plugins that no package declares. Each replaces any so added under the same name."""
        for plugin in plugins:
            _validate_declaration(plugin)
            origin = self.find_origin(plugin.kind, plugin.name)
            if origin not in (None, SCRIPT_ORIGIN):
                raise InputError(
                    f"the {plugin.kind} {plugin.name!r} is already declared by {origin}. "
                    "Rename yours."
                )
            self._entries[plugin.kind, plugin.name] = [(plugin, SCRIPT_ORIGIN)]

    @property
    def registered(self) -> list[Plugin]:
        """The plugins that were added with `register`."""
        first_entries = (entries[0] for entries in self._entries.values())
        return [cast(Plugin, plugin) for plugin, origin in first_entries if origin is SCRIPT_ORIGIN]

    @contextmanager
    def override_plugin(self, plugin: Plugin) -> Iterator[None]:
        """Resolve the name of `plugin` to it within the context."""
        _validate_declaration(plugin)
        previous_entries = self._entries.get(key := (plugin.kind, plugin.name))
        self._entries[key] = [(plugin, SCRIPT_ORIGIN)]
        try:
            yield
        finally:
            del self._entries[key]
            self._entries |= {key: previous_entries} if previous_entries else {}

    def find_by_name(self, name: str, kind: str | None = None) -> list[Plugin]:
        """Return the plugins called `name`, of `kind` or by default of any kind."""
        classes = [cls for cls in PLUGIN_KINDS if kind in (None, cls.kind)]
        if plugins := [self.get(c, name) for c in classes if name.casefold() in self.list_names(c)]:
            return plugins
        names = sorted({name for cls in classes for name in self.list_names(cls)})
        raise InputError(self._format_unknown_name(kind or "plugin", name, names))

    def _format_unknown_name(self, kind: str, name: object, names: Iterable[str]) -> str:
        load_errors = "".join(f" Note that {message}" for message in self.load_errors)
        return format_unknown_name(kind, name, names) + load_errors

    def list_names(self, kind: type[Plugin]) -> list[str]:
        return sorted(name for entry_kind, name in self._entries if entry_kind == kind.kind)

    def list_plugins(self, kind: type[PluginT]) -> list[PluginT]:
        """Return the plugins of `kind`, except those whose names conflict."""
        for name in self.list_names(kind):
            self._resolve_entry(kind, name)
        entry_lists = (self._entries[kind.kind, name] for name in self.list_names(kind))
        return [cast(PluginT, entries[0][0]) for entries in entry_lists if len(entries) == 1]

    def get(self, kind: type[PluginT], name: object) -> PluginT:
        """Return a plugin, or raise an `InputError` if `name` is unknown or ambiguous."""
        key = (kind.kind, str(name).casefold())
        self._resolve_entry(kind, key[1])
        if key not in self._entries:
            raise InputError(self._format_unknown_name(kind.kind, name, self.list_names(kind)))
        if len(self._entries[key]) > 1:
            raise InputError(self._format_name_conflict(key))
        return cast(PluginT, self._entries[key][0][0])

    def get_origin(self, plugin: Plugin) -> Origin:
        return self._entries[plugin.kind, plugin.name][0][1]

    def find_origin(self, kind: str, name: str) -> Origin | None:
        return self._entries[kind, name][0][1] if (kind, name) in self._entries else None

    @property
    def name_conflicts(self) -> list[str]:
        """A message for each name that several modules declare."""
        return [
            self._format_name_conflict(key)
            for key, entries in self._entries.items()
            if len(entries) > 1
        ]

    def _format_name_conflict(self, key: tuple[str, str]) -> str:
        origins = " and by ".join(str(origin) for _, origin in self._entries[key])
        return f"the {key[0]} {key[1]!r} is declared by {origins}. Uninstall or rename one."


def collect_plugins(module: object) -> list[Plugin]:
    """Call the hooks of `module`, and return their validated declarations."""
    return [
        _import_plugin(kind, plugin) if isinstance(plugin, PluginReference) else plugin
        for kind, plugin in _call_hooks(module)
    ]


def _import_plugin(kind: type[Plugin], reference: PluginReference) -> Plugin:
    target = pkgutil.resolve_name(reference.target)
    for plugin in target if isinstance(target, Sequence) else [target]:
        if isinstance(plugin, kind) and plugin.name == reference.name:
            _validate_declaration(plugin)
            return plugin
    raise InputError(f"{reference.target} declares no {kind.kind} named {reference.name!r}.")


def _call_hooks(module: object) -> list[tuple[type[Plugin], Plugin | PluginReference]]:
    """Return the kind and each declaration or reference that the hooks of `module` return."""
    if (contract := getattr(module, "GENEKIN_CONTRACT", 1)) != CONTRACT:
        is_newer = isinstance(contract, int) and contract > CONTRACT
        raise InputError(
            f"It is built for plugin contract {contract!r}, and this genekin has contract "
            f"{CONTRACT}. Upgrade {'genekin' if is_newer else 'the plugin'}."
        )
    plugins: list[tuple[type[Plugin], Plugin | PluginReference]] = []
    manager = pluggy.PluginManager("genekin")
    manager.add_hookspecs(HookSpecs)
    manager.register(module)
    kinds = {f"genekin_{kind.kind}s": kind for kind in PLUGIN_KINDS}
    if not (hooks := manager.get_hookcallers(module)):
        raise InputError("It has no function marked @hookimpl.")
    for hook in hooks:
        if hook.name not in kinds:
            raise InputError(f"It has an {format_unknown_name('hook', hook.name, kinds)}")
        for plugin in (plugin for hook_result in hook() for plugin in hook_result):
            if isinstance(plugin, PluginReference):
                _validate_name(plugin.name)
            elif isinstance(plugin, kinds[hook.name]):
                _validate_declaration(plugin)
            else:
                raise InputError(f"Its {hook.name} returned a {type(plugin).__name__}.")
            plugins.append((kinds[hook.name], plugin))
    return plugins


def _validate_name(name: object) -> None:
    if not (isinstance(name, str) and SAFE_NAME.fullmatch(name)):
        raise InputError(f"{name!r} is not a valid plugin name. Use a-z, 0-9 and _.")


def _validate_declaration(plugin: object) -> None:
    if not isinstance(plugin, PLUGIN_KINDS):
        kind = type(plugin).__name__
        raise InputError(f'expected a declaration, such as Algorithm("mine", fit), not a {kind}')
    _validate_name(plugin.name)
    model = getattr(plugin, "settings", Settings)
    if not (isinstance(model, type) and issubclass(model, Settings)):
        raise InputError(f"the settings of {plugin.name!r} must be a subclass of Settings")
    if isinstance(plugin, Algorithm):
        try:
            plugin.k_policy  # noqa: B018 - deriving it validates the options
        except ValueError as error:
            raise InputError(f"the algorithm {plugin.name!r} is invalid: {error}") from None


_discovery_lock = Lock()


def get_registry() -> Registry:
    """Return the registry of the installed plugins, which are discovered on first use."""
    with _discovery_lock:
        return discover_plugins()


@functools.cache
def discover_plugins() -> Registry:
    plugins = Registry()
    # pluggy's loader would silently skip a duplicate name, and stop at the first failed import.
    for entry_point in sorted(metadata.entry_points(group="genekin"), key=lambda e: e.value):
        package, version = _get_name_and_version(entry_point.dist)
        plugins.add_module(entry_point.load, Origin(package, version, entry_point.value))
    emit_warnings(plugins.load_errors)
    return plugins


def _reduce_plugin(plugin: Plugin) -> Any:
    """Pickle an installed plugin by name, since its functions may be lambdas."""
    registry = get_registry()
    with suppress(InputError):
        is_registered = registry.get(type(plugin), plugin.name) == plugin
        if is_registered and registry.get_origin(plugin) is not SCRIPT_ORIGIN:
            return _get_installed_plugin, (type(plugin), plugin.name)
    return plugin.__reduce_ex__(2)


def _get_installed_plugin(kind: type[PluginT], name: str) -> PluginT:
    return get_registry().get(kind, name)


for _kind in PLUGIN_KINDS:
    copyreg.pickle(_kind, _reduce_plugin)


def parse_plugin_entry(
    kind: type[ConfigurableT], entry: object, directory: Path | None
) -> tuple[ConfigurableT, Settings]:
    """Return the plugin and its validated settings, from `name` or `{name: settings}`."""
    if isinstance(entry, str):
        entry = {entry: None}
    if not isinstance(entry, Mapping) or len(entry) != 1:
        raise InputError(
            f"expected a name, or one `name: {{settings}}`, not {entry!r}. "
            "In a config, settings are indented further than their name."
        )
    ((name, raw_settings),) = entry.items()
    plugin = get_registry().get(kind, name)
    with attribute_errors_to(str(name)):
        return plugin, parse_settings(plugin.settings, raw_settings, directory)


@functools.cache
def _get_name_and_version(distribution: metadata.Distribution | None) -> tuple[str, str]:
    return (distribution.name, distribution.version) if distribution else ("unknown", "")
