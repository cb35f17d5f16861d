"""Parses the `data` section of a config, and loads the matrix with its metadata."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import pandas as pd

from genekin.contract.declarations import Reader, Simulation
from genekin.contract.invocation import invoke_plugin
from genekin.contract.registry import get_registry
from genekin.contract.settings import (
    ErrorCollector,
    InputFile,
    Settings,
    attribute_errors_to,
    dump_settings,
    escape_path,
    parse_settings,
    resolve_input_file,
    split_keys,
)
from genekin.data.dataset import Axis, Dataset
from genekin.data.raw_table import RawTable
from genekin.data.source import Source
from genekin.errors import InputError, format_count, format_list, format_unknown_name
from genekin.inputs import metadata_join
from genekin.inputs.cells import reject_cells_in_rows
from genekin.inputs.conversion import FrameOptions, convert_anndata_options, read_object
from genekin.inputs.design.roles import RoleSettings, assign_roles
from genekin.inputs.duplicates import Duplicates, resolve_duplicate_ids
from genekin.inputs.file_sets import expand_file_set, format_file_set
from genekin.inputs.layouts.orientation import OrientationOptions, transpose_dataset
from genekin.inputs.reader_selection import (
    detect_reader,
    list_companion_files,
    read_raw_table,
    select_files,
)
from genekin.inputs.sheets import has_majority_of_ids, parse_class_pairs
from genekin.runtime import seeds


class CommonDataOptions(RoleSettings, OrientationOptions):
    """The keys of `data` that apply to every source of a matrix."""

    samples: InputFile | None = None
    """The sample sheet."""
    classes: InputFile | None = None
    """A table of gene or sample ids and their known classes."""
    class_column: str | None = None
    """The column of the classes: in the table `classes`, or else in the matrix or sample sheet."""
    duplicates: Duplicates = "keep"
    """How to handle duplicate gene ids."""


class _SampleNames(Settings):
    columns: tuple[str, ...] = ()


def _split_sample_names(options: Mapping[str, Any]) -> tuple[tuple[str, ...], dict[str, Any]]:
    """Return the value of `columns`, and the other options."""
    selected, remaining = split_keys(options, _SampleNames.model_fields)
    return parse_settings(_SampleNames, selected).columns, remaining


def _select_samples(data: Dataset, names: Sequence[str]) -> Dataset:
    sample_ids = pd.Index(data.columns.ids)
    if unknown_names := [name for name in names if name not in sample_ids]:
        raise InputError(f"columns: {format_unknown_name('sample', unknown_names[0], sample_ids)}")
    return data.without_columns(~sample_ids.isin(names), "not listed in `columns`")


_SOURCE_KEYS = ("matrix", "simulate", "format")
_COMMON_KEYS = (*_SOURCE_KEYS, *CommonDataOptions.model_fields)


@dataclass(frozen=True)
class DataSpec:
    """A validated `data` section: the source of the matrix, and the metadata to join to it."""

    common: CommonDataOptions
    plugin: Reader | Simulation | None
    """`None` for data that are already in memory."""
    settings: Settings
    matrix: Path | None = None
    objects: Mapping[str, Any] = field(default_factory=dict)
    """The values of `matrix`, `samples` and `classes` that are Python objects, not paths."""
    template: "DataSpec | None" = None
    """The real data that a simulation imitates."""
    files: tuple[Path, ...] = ()
    """Instead of `matrix`: the selected files of a directory, a pattern or a list."""
    skipped_files: tuple[Path, ...] = ()
    columns: tuple[str, ...] = ()
    """The names of the samples to retain, if the source has no setting `columns` of its own."""

    @classmethod
    def parse(cls, section: object, base_directory: Path | None = None) -> Self:
        """Validate a `data` section, whose relative paths start from `base_directory`."""
        if isinstance(section, str):
            section = {"matrix": section}
        if not isinstance(section, Mapping):
            raise InputError("expected `matrix: FILE`, or `simulate: {design: NAME}`")
        common_options, options = split_keys(section, _COMMON_KEYS)
        matrix, simulate, format_name = (common_options.pop(key, None) for key in _SOURCE_KEYS)
        if matrix is not None and simulate is not None:
            template_section = {
                "matrix": matrix,
                "format": format_name,
                **common_options,
                **options,
            }
            return cls.from_simulation(
                simulate, cls.parse(template_section, base_directory), base_directory
            )
        errors, common = ErrorCollector(), CommonDataOptions()
        paths: list[Path] | None = None
        files: list[Path] = []
        columns: tuple[str, ...] = ()
        with errors.capture_errors():
            common = parse_settings(CommonDataOptions, common_options, base_directory)
        with errors.capture_errors():
            plugin: Reader | Simulation
            if matrix is None and simulate is None:
                with errors.capture_errors():
                    parse_settings(Settings, options, extra_keys=("matrix", "simulate"))
                raise InputError("give either `matrix: FILE` or `simulate: {design: NAME}`")
            if matrix is None:
                parse_settings(Settings, options, extra_keys=_COMMON_KEYS)
                plugin, settings = _parse_simulation(simulate, base_directory, has_template=False)
            else:
                with attribute_errors_to("matrix"):
                    paths = expand_file_set(matrix, base_directory)
                    matrix = resolve_input_file(matrix, base_directory) if paths is None else None
                with attribute_errors_to("matrix" if format_name is None else "format"):
                    if paths is not None:
                        paths = [p for p in paths if p not in (common.samples, common.classes)]
                        plugin, files = select_files(paths, format_name)
                    elif format_name:
                        plugin = get_registry().get(Reader, format_name)
                    else:
                        assert matrix
                        plugin = detect_reader(Source(matrix))
                if "columns" not in plugin.settings.model_fields:
                    columns, options = _split_sample_names(options)
                settings = parse_settings(
                    plugin.settings, options, base_directory, extra_keys=_COMMON_KEYS
                )
        errors.raise_if_any()
        skipped_files = sorted(set(paths or ()) - {*files, *list_companion_files(plugin, files)})
        return cls(
            common,
            plugin,
            settings,
            matrix,
            files=(*files,),
            skipped_files=(*skipped_files,),
            columns=columns,
        )

    @classmethod
    def from_simulation(
        cls, section: object, template: "DataSpec", base_directory: Path | None = None
    ) -> Self:
        """Return the specification of a simulation that imitates `template`."""
        return cls(
            CommonDataOptions(),
            *_parse_simulation(section, base_directory, has_template=True),
            template=template,
        )

    @classmethod
    def from_python(cls, matrix: object, options: Mapping[str, Any]) -> Self:
        matrix, options = convert_anndata_options(matrix, options)
        section = {"matrix": matrix, **options}
        objects = {
            key: section.pop(key)
            for key in ("matrix", "samples", "classes")
            if section.get(key) is not None and not is_file_reference(key, section[key])
        }
        if isinstance(objects.get("matrix"), pd.DataFrame):
            frame_options, section = split_keys(section, FrameOptions.model_fields)
            common = parse_settings(CommonDataOptions, section)
            return cls(common, None, parse_settings(FrameOptions, frame_options), objects=objects)
        if "matrix" in objects:
            columns, section = _split_sample_names(section)
            common = parse_settings(CommonDataOptions, section)
            return cls(common, None, Settings(), objects=objects, columns=columns)
        return replace(cls.parse(section), objects=objects)

    @property
    def default_axis(self) -> Axis:
        """The default axis of the file's format, which is known before the file is read."""
        if isinstance(self.plugin, Simulation):
            return self.plugin.axis
        return self.plugin.default_axis if isinstance(self.plugin, Reader) else "genes"

    def dump(self, base_directory: Path, files: list[Path]) -> dict[str, Any]:
        """Return the input of `parse`, with all defaults, and append its input files to `files`."""
        assert self.plugin, "a config's data come from a plugin"
        settings, common = (
            dump_settings(self.settings, base_directory, files),
            dump_settings(self.common, base_directory, files),
        )
        settings |= {"columns": list(self.columns)} if self.columns else {}
        files += list_companion_files(self.plugin, [self.matrix] if self.matrix else self.files)
        if self.files:
            files += self.files
            paths = format_file_set(self.files, base_directory)
            return {"matrix": paths, "format": self.plugin.name, **settings, **common}
        if self.matrix is None:
            other_keys = self.template.dump(base_directory, files) if self.template else common
            return {"simulate": {"design": self.plugin.name, **settings}, **other_keys}
        matrix_entry = dump_settings(_MatrixPath(matrix=self.matrix), base_directory, files)
        return {**matrix_entry, "format": self.plugin.name, **settings, **common}

    def load(self, seed: int) -> Dataset:
        """Read or simulate the matrix, and join the sample sheet and the classes to it."""
        common = self.common
        sheet = (
            read_raw_table(Source(common.samples))
            if common.samples
            else self.objects.get("samples")
        )
        if not isinstance(sheet, RawTable | pd.DataFrame | None):
            raise InputError("samples: expected the path of a sample sheet, or a data frame")
        if isinstance(self.plugin, Simulation):
            data = self._run_simulation(self.plugin, seed)
        elif sheet is None or common.transpose is not None:
            data = self._read_matrix(common.transpose)
            if common.transpose is None and not isinstance(self.objects.get("matrix"), Dataset):
                reject_cells_in_rows(data)
        else:
            data = self._read_matching_sheet(sheet)
        if self.columns:
            data = _select_samples(data, self.columns)
        if sheet is not None:
            sheet_name = common.samples.name if common.samples else "the sample sheet"
            data = metadata_join.join_sample_sheet(data, sheet, sheet_name)
        data = assign_roles(data, common)
        return resolve_duplicate_ids(self._join_classes(data), common.duplicates)

    def _run_simulation(self, plugin: Simulation, seed: int) -> Dataset:
        with invoke_plugin(plugin):
            template = self.template and self.template.load(seed)
            arguments = [] if plugin.template == "never" else [template]
            rng = seeds.create_generator(seed, plugin.name)
            data, classes = plugin.simulate(self.settings, rng, *arguments)
            axis = plugin.axis
            if not isinstance(data, Dataset) or len(classes) != data.get_input_axis(axis).size:
                raise TypeError(f"it must return a Dataset, and a class for each of its {axis}")
            data = metadata_join.assign_class_labels(data, axis, [str(label) for label in classes])
        origin = f" of {template.source}" if template and template.source else ""
        notes = (template.notes if template else ()) + data.notes
        source = f"the simulation {plugin.name}{origin}"
        return replace(data, source=source, notes=notes, default_axis=axis)

    def _read_matching_sheet(self, sheet: RawTable | pd.DataFrame) -> Dataset:
        """Read the matrix in the orientation in which `sheet` lists its samples, if any."""
        try:
            data = self._read_matrix(None)
        except InputError:
            if (oriented := self._try_orientations(sheet)) is None:
                raise
            return oriented
        if data.rows.names is None or has_majority_of_ids(sheet, list(data.columns.ids)):
            return data
        if not has_majority_of_ids(sheet, list(data.genes)):
            return data
        return self._try_orientations(sheet) or data

    def _try_orientations(self, sheet: RawTable | pd.DataFrame) -> Dataset | None:
        for transpose in True, False:
            with suppress(InputError):
                data = self._read_matrix(transpose)
                if has_majority_of_ids(sheet, list(data.columns.ids)):
                    note = "the sample sheet lists the row ids, so the table was transposed"
                    return data.with_notes(note) if transpose else data
        return None

    def _read_matrix(self, transpose: bool | None) -> Dataset:
        plugin, settings = self.plugin, self.settings
        if not isinstance(plugin, Reader):
            frame_options = settings if isinstance(settings, FrameOptions) else FrameOptions()
            return read_object(self.objects["matrix"], transpose, frame_options)
        if reader_transposes := isinstance(settings, OrientationOptions):
            settings = settings.model_copy(update={"transpose": transpose})
        with invoke_plugin(plugin):
            if self.matrix is None:
                assert plugin.read_files, "a reader that selects files must read them"
                name = f"the set of {format_count(len(self.files), 'file')}"
                if len(self.files) == 1:
                    name = escape_path(self.files[0].name)
                data = plugin.read_files([Source(path) for path in self.files], settings)
            else:
                name = escape_path(self.matrix.name)
                if plugin.read is None:
                    raise InputError(f"{name} is a {plugin.name} file, which holds no matrix")
                data = plugin.read(Source(self.matrix), settings)
            if not isinstance(data, Dataset):
                raise TypeError(f"it returned a {type(data).__name__}, not a Dataset")
        if self.skipped_files:
            names = format_list(
                dict.fromkeys(escape_path(path.name) for path in self.skipped_files)
            )
            data = data.with_notes(
                f"skipped {format_count(len(self.skipped_files), 'other file')}: {names}"
            )
        data = transpose_dataset(data) if transpose and not reader_transposes else data
        return replace(data, source=name, default_axis=plugin.default_axis)

    def _join_classes(self, data: Dataset) -> Dataset:
        path, column = self.common.classes, self.common.class_column
        if path:
            source = Source(path)
            reader = detect_reader(source)
            if reader.sample_classes:
                with invoke_plugin(reader):
                    class_labels = reader.sample_classes(source)
                    data = data.with_notes(*getattr(class_labels, "notes", ()))
                    return _assign_classes_by_index(data, class_labels, path.name, ["samples"])
            id_lists = [list(data.rows.input_ids), list(data.columns.input_ids)]
            pairs = parse_class_pairs(read_raw_table(source), column, id_lists)
            return metadata_join.join_classes(data, pairs, path.name, may_have_header=True)
        if (classes := self.objects.get("classes")) is not None:
            if isinstance(classes, Mapping | pd.Series):
                named_labels = [(str(name), label) for name, label in classes.items()]
                return metadata_join.join_classes(
                    data, named_labels, "`classes`", may_have_header=False
                )
            return _assign_classes_by_index(data, classes, "`classes`", ["genes", "samples"])
        if column:
            for axis, metadata in ("genes", data.rows), ("samples", data.columns):
                if labels := metadata_join.get_column_labels(metadata, column):
                    return metadata_join.assign_class_labels(data, axis, labels)
            columns = [*data.annotations.columns, *data.samples.columns]
            raise InputError(
                "class_column: "
                f"{format_unknown_name('annotation or sheet column', column, columns)}"
            )
        return data


class _MatrixPath(Settings):
    matrix: InputFile


def is_file_reference(key: str, value: object) -> bool:
    """Return whether `value`, given for the key `key` of `data`, is a path or a list of paths."""
    is_list = key == "matrix" and isinstance(value, list | tuple) and len(value) > 0
    entries = value if is_list and isinstance(value, list | tuple) else [value]
    return all(isinstance(entry, str | os.PathLike) for entry in entries)


def _assign_classes_by_index(
    data: Dataset, labels: Any, source_name: str, axes: list[str]
) -> Dataset:
    """Assign `labels` by index to the first of `axes` that has their length."""
    sizes = {"genes": data.rows.size, "samples": data.columns.size}
    label_count = (
        len(labels) if hasattr(labels, "__len__") and not isinstance(labels, pd.DataFrame) else 0
    )
    for axis in axes:
        if sizes[axis] == label_count:
            return metadata_join.assign_class_labels(
                data, axis, [metadata_join.format_label(label) for label in labels]
            )
    expected = " or ".join(f"each of the {sizes[axis]:,} {axis}" for axis in axes)
    raise InputError(
        f"{source_name} lists {label_count:,} classes. It needs one for {expected}, in order."
    )


def _parse_simulation(
    section: object, base_directory: Path | None, *, has_template: bool
) -> tuple[Simulation, Settings]:
    with attribute_errors_to("simulate"):
        mapping = section if isinstance(section, Mapping) else {"design": section}
        design_entry, raw_settings = split_keys(mapping, ["design"])
        with attribute_errors_to("design"):
            plugin = get_registry().get(Simulation, design_entry.get("design"))
        if has_template and plugin.template == "never":
            raise InputError(f"{plugin.name} imitates no data. Give either `matrix` or `simulate`.")
        if not has_template and plugin.template == "required":
            raise InputError(
                f"{plugin.name} imitates real data. Give their `matrix` and `classes` beside "
                f"`simulate` or, in Python, call gk.simulate({plugin.name!r}, data)."
            )
        return plugin, parse_settings(
            plugin.settings, raw_settings, base_directory, extra_keys=["design"]
        )


def read_matrix(source: Source) -> Dataset:
    """Read an auxiliary matrix, such as p-values, with the default options of `data`.

    Parameters
    ----------
    source : Source
        A file in any format that has a reader.

    Returns
    -------
    Dataset
        The matrix with its row and column ids.

    Raises
    ------
    InputError
        If the file cannot be read as a matrix.
    """
    return DataSpec.parse({"matrix": source.path}).load(seeds.DEFAULT_SEED)
