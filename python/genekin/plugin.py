"""The plugin contract. Of genekin, a plugin imports only this module and `genekin.kernel`.

docs/plugins.md describes it.
"""

from genekin.clustering.analysis import check_analysis, labels_by
from genekin.clustering.canonical_rows import relabel_leaves
from genekin.clustering.labels import in_order
from genekin.contract.declarations import (
    Algorithm,
    ClusterDescriptions,
    ExclusionMasks,
    Measure,
    Metric,
    Plan,
    Reader,
    Recipe,
    Simulation,
    Tables,
    Transform,
    Validator,
)
from genekin.contract.figure_options import get_figure_option, label_genes
from genekin.contract.fit import Assessment, Check, Fit, Layer, NoFit, Verdict
from genekin.contract.metrics import (
    MetricName,
    distances,
    is_correlation,
    is_precomputed,
    match_distance_columns,
)
from genekin.contract.palette import (
    CLUSTER_COLORS,
    MISSING_VALUE_COLOR,
    colour,
    get_condition_colors,
    truncate_label,
)
from genekin.contract.registry import PluginReference, hookimpl
from genekin.contract.settings import InputFile, Settings
from genekin.contract.study import Refit, Study
from genekin.data.axis_metadata import AxisMetadata
from genekin.data.components import PrincipalComponents
from genekin.data.dataset import Dataset
from genekin.data.escaping import unescape_formula
from genekin.data.id_matching import describe_mismatch, match_ids
from genekin.data.id_types import classify_ids, is_gene_accession, is_id_heading
from genekin.data.matrix import Axis, Matrix
from genekin.data.raw_table import FieldKind, RawTable, build_typed_frame, make_names_unique
from genekin.data.sample_quality import OUTLIER, SWAPPED, SampleQuality, SampleSwapError
from genekin.data.scale import LINEAR_SCALES, SCALE_DESCRIPTIONS, Scale, infer_value_scale
from genekin.data.source import MAX_FILE_BYTES, Source
from genekin.data.sparse import SparseValues
from genekin.data.typed_table import TypedTable
from genekin.data.weights import ColumnWeights, apply_column_weights, has_input_weights
from genekin.data.zeros import choose_log_settings
from genekin.errors import (
    EmptyDatasetError,
    InputError,
    format_count,
    format_list,
    format_unknown_name,
)
from genekin.inputs.anndata_io import AnnDataPart, from_anndata
from genekin.inputs.cell_sparsity import has_cell_sparsity
from genekin.inputs.cells import detect_cells_in_rows, is_single_cell
from genekin.inputs.conversion import as_dataset
from genekin.inputs.design.factors import (
    build_design,
    count_levels,
    find_components,
    find_control,
    require_separable_batches,
)
from genekin.inputs.design.gene_tests import UNCORRECTED, GeneTests, Hypothesis, run_gene_tests
from genekin.inputs.design.linear_model import fit_factors
from genekin.inputs.design.role_inference import infer_roles
from genekin.inputs.design.variance_model import fit_variance_prior
from genekin.inputs.layouts.column_table import ColumnTable
from genekin.inputs.layouts.orientation import OrientationOptions
from genekin.inputs.layouts.reshaping import reshape_table
from genekin.inputs.loader import read_matrix
from genekin.inputs.log_transforms import shift_values, stabilize_counts, take_log2
from genekin.inputs.normalization import NormalizationMethod, normalize_samples
from genekin.inputs.normalization_choice import (
    NormalizationChoice,
    choose_normalization,
    compute_normalized_logs,
)
from genekin.inputs.preprocessing import apply_steps
from genekin.inputs.quality.assessment import assess_samples, find_assessment_obstacle
from genekin.inputs.reader_selection import read_raw_table
from genekin.inputs.scale_inference import infer_scale, should_mask_zeros
from genekin.inputs.stored_matrices import (
    load_compressed_matrix,
    stack_sparse_rows,
)
from genekin.inputs.time_parsing import read_times
from genekin.inputs.undetected import fill_undetected, mask_zeros
from genekin.runtime.arrays import (
    BoolArray,
    Floats,
    IntArray,
    StringArray,
    freeze_array,
    select_evenly_spaced,
)
from genekin.runtime.dependencies import never_kept
from genekin.runtime.locks import cached_property
from genekin.runtime.memory import LARGE_FILE_REMEDY, Need, require_memory
from genekin.runtime.parallel import run_all, stop_if_asked

__all__ = [
    "CLUSTER_COLORS",
    "LARGE_FILE_REMEDY",
    "LINEAR_SCALES",
    "MAX_FILE_BYTES",
    "MISSING_VALUE_COLOR",
    "OUTLIER",
    "SCALE_DESCRIPTIONS",
    "SWAPPED",
    "UNCORRECTED",
    "Algorithm",
    "AnnDataPart",
    "Assessment",
    "Axis",
    "AxisMetadata",
    "BoolArray",
    "Check",
    "ClusterDescriptions",
    "ColumnTable",
    "ColumnWeights",
    "Dataset",
    "EmptyDatasetError",
    "ExclusionMasks",
    "FieldKind",
    "Fit",
    "Floats",
    "GeneTests",
    "Hypothesis",
    "InputError",
    "InputFile",
    "IntArray",
    "Layer",
    "Matrix",
    "Measure",
    "Metric",
    "MetricName",
    "Need",
    "NoFit",
    "NormalizationChoice",
    "NormalizationMethod",
    "OrientationOptions",
    "Plan",
    "PluginReference",
    "PrincipalComponents",
    "RawTable",
    "Reader",
    "Recipe",
    "Refit",
    "SampleQuality",
    "SampleSwapError",
    "Scale",
    "Settings",
    "Simulation",
    "Source",
    "SparseValues",
    "StringArray",
    "Study",
    "Tables",
    "Transform",
    "TypedTable",
    "Validator",
    "Verdict",
    "apply_column_weights",
    "apply_steps",
    "as_dataset",
    "assess_samples",
    "build_design",
    "build_typed_frame",
    "cached_property",
    "check_analysis",
    "choose_log_settings",
    "choose_normalization",
    "classify_ids",
    "colour",
    "compute_normalized_logs",
    "count_levels",
    "describe_mismatch",
    "detect_cells_in_rows",
    "distances",
    "fill_undetected",
    "find_assessment_obstacle",
    "find_components",
    "find_control",
    "fit_factors",
    "fit_variance_prior",
    "format_count",
    "format_list",
    "format_unknown_name",
    "freeze_array",
    "from_anndata",
    "get_condition_colors",
    "get_figure_option",
    "has_cell_sparsity",
    "has_input_weights",
    "hookimpl",
    "in_order",
    "infer_roles",
    "infer_scale",
    "infer_value_scale",
    "is_correlation",
    "is_gene_accession",
    "is_id_heading",
    "is_precomputed",
    "is_single_cell",
    "label_genes",
    "labels_by",
    "load_compressed_matrix",
    "make_names_unique",
    "mask_zeros",
    "match_distance_columns",
    "match_ids",
    "never_kept",
    "normalize_samples",
    "read_matrix",
    "read_raw_table",
    "read_times",
    "relabel_leaves",
    "require_memory",
    "require_separable_batches",
    "reshape_table",
    "run_all",
    "run_gene_tests",
    "select_evenly_spaced",
    "shift_values",
    "should_mask_zeros",
    "stabilize_counts",
    "stack_sparse_rows",
    "stop_if_asked",
    "take_log2",
    "truncate_label",
    "unescape_formula",
]
