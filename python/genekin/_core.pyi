from collections.abc import Callable, Sequence
from typing import TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from genekin.runtime.arrays import BoolArray, Floats, IntArray

__version__: str
MAX_ABS_VALUE: float

Source: TypeAlias = tuple[Floats, str] | tuple[Floats, str, Floats] | tuple[Floats, int]
_Fitted: TypeAlias = tuple[IntArray, Floats, float, int, bool] | None

class KernelError(ValueError): ...

@final
class ThreadPool:
    def __new__(cls, thread_count: int, poll: Callable[[], None]) -> ThreadPool: ...

@final
class TextTable:
    def __new__(cls, rows: Sequence[Sequence[str | float]]) -> TextTable: ...
    @staticmethod
    def parse(workers: ThreadPool, text: str, separator: int) -> TextTable: ...
    def get_line_numbers(self) -> list[int]: ...
    def get_field_counts(self) -> list[int]: ...
    def get_fields(self, rows: list[int], columns: list[int]) -> list[str]: ...
    def classify_fields(
        self, workers: ThreadPool, column_count: int, missing_markers: list[str]
    ) -> NDArray[np.uint8]: ...
    def parse_numbers(
        self, workers: ThreadPool, rows: list[int], columns: list[int], decimal: str
    ) -> Floats: ...

@final
class MixtureData:
    def __new__(
        cls,
        values: Floats,
        missing_directions: tuple[Floats, BoolArray] | None,
        contrasts: bool,
        noise: Floats | None,
        degrees_of_freedom: float | None,
    ) -> MixtureData: ...
    def initialize_from_labels(self, workers: ThreadPool, labels: IntArray, k: int) -> Mixture: ...
    def initialize_from_parameters(
        self,
        workers: ThreadPool,
        weights: list[float],
        means: Floats,
        variances: Floats,
        axes: Floats | None,
    ) -> Mixture: ...

@final
class MixtureModel:
    def __new__(
        cls,
        name: str,
        blocks: list[int],
        basis: Floats | None,
        prior: tuple[float, list[float], float] | None,
        tolerance: float,
    ) -> MixtureModel: ...

@final
class Mixture:
    def get_state(self) -> tuple[float, float, int, bool, str | None]: ...
    def get_trace(self) -> list[float]: ...
    def get_parameters(self) -> tuple[list[float], Floats, Floats, Floats]: ...
    def compute_memberships(self, workers: ThreadPool) -> Floats: ...

def run_mixture_iterations(
    workers: ThreadPool, tasks: list[tuple[Mixture, MixtureModel]], max_iterations: int
) -> list[Mixture]: ...
def build_model_based_tree(workers: ThreadPool, values: Floats, buffer: Floats) -> Floats: ...
def get_instruction_set() -> str: ...
def get_available_thread_count() -> int: ...
def parse_matrix_entries(
    workers: ThreadPool, text: bytes, shape: tuple[int, int] | None, has_values: bool
) -> tuple[NDArray[np.int32], NDArray[np.int32], Floats, int, bool]: ...
def format_rows(workers: ThreadPool, values: Floats) -> list[str]: ...
def fill_condensed(workers: ThreadPool, source: Source, out: Floats) -> None: ...
def compute_silhouette_statistics(
    workers: ThreadPool, source: Source, labels: IntArray, sample: Sequence[int] | None
) -> tuple[Floats, Floats, IntArray]: ...
def compute_mean_distances(workers: ThreadPool, source: Source, labels: IntArray) -> Floats: ...
def compute_dunn_extremes(
    workers: ThreadPool, source: Source, labels: IntArray
) -> list[list[float]]: ...

CsrArrays: TypeAlias = tuple[NDArray[np.float32], IntArray, IntArray]

def find_neighbors(
    workers: ThreadPool,
    source: Source,
    neighbor_count: int,
    reference_count: int | None,
    min_recall: float,
    seed: int,
) -> tuple[IntArray, Floats, float]: ...
def build_neighbor_graph(workers: ThreadPool, indices: IntArray) -> CsrArrays: ...
def aggregate_graph(workers: ThreadPool, csr: CsrArrays, labels: IntArray) -> CsrArrays: ...
def compute_node_degrees(
    workers: ThreadPool, csr: CsrArrays, labels: IntArray
) -> tuple[Floats, Floats]: ...
def run_leiden(
    workers: ThreadPool,
    csr: CsrArrays,
    initial_labels: IntArray | None,
    resolution: float,
    seed: int,
    stopping: tuple[int, float],
) -> tuple[IntArray, float]: ...
def find_incomparable_rows(
    workers: ThreadPool, source: Source, priority: list[int]
) -> list[int]: ...
def impute_knn(
    workers: ThreadPool, values: Floats, requested_rows: list[int], k: int, weighted: bool
) -> Floats: ...
def normalize_rows(workers: ThreadPool, values: Floats, centre: bool) -> Floats: ...
def find_degenerate_rows(values: Floats, centre: bool) -> BoolArray: ...
def needs_no_matrix(metric: str, linkage: str) -> bool: ...
def linkage_from_rows(workers: ThreadPool, values: Floats, metric: str, linkage: str) -> Floats: ...
def linkage_from_condensed(
    workers: ThreadPool, condensed: Floats, row_count: int, linkage: str
) -> Floats: ...
def linkage_from_mean_profiles(
    workers: ThreadPool, values: Floats, metric: str, weights: list[float], condensed: Floats
) -> Floats: ...
def build_divisive_tree(workers: ThreadPool, condensed: Floats, row_count: int) -> Floats: ...
def order_leaves(
    workers: ThreadPool, source: Source, linkage: Floats, buffer: Floats
) -> Floats: ...
def cut_at_height(linkage: Floats, height: float) -> IntArray: ...
def cut_at_k(linkage: Floats, k: int) -> IntArray: ...
def list_leaves(linkage: Floats) -> IntArray: ...
def fit_kmeans(
    workers: ThreadPool,
    values: Floats,
    tasks: list[tuple[int, int]],
    restart_count: int,
    spherical: bool,
    max_iterations: int,
) -> list[_Fitted]: ...
def fit_kmeans_from_centres(
    workers: ThreadPool, values: Floats, centres: Floats, spherical: bool, max_iterations: int
) -> _Fitted: ...
def fit_kmeans_subsets(
    workers: ThreadPool,
    squared_distances: Floats,
    subsets: IntArray,
    ks: list[int],
    settings: tuple[int, int, int],
) -> IntArray: ...
def fit_kmedians(
    workers: ThreadPool, values: Floats, k: int, seed: int, restart_count: int, max_iterations: int
) -> _Fitted: ...
def assign_nearest_centres(
    workers: ThreadPool, values: Floats, centres: Floats, manhattan: bool
) -> IntArray: ...
def fit_kmedoids(
    workers: ThreadPool, source: Source, k: int, seed: int, restart_count: int
) -> tuple[IntArray, list[int], float] | None: ...
def train_som(
    workers: ThreadPool,
    values: Floats,
    initial_prototypes: Floats,
    grid: tuple[int, int, bool],
    radii: list[float],
    steps: tuple[list[int], list[float]] | None,
) -> tuple[IntArray, Floats]: ...
def grow_cast_clusters(
    workers: ThreadPool, source: Source, threshold: float, max_clusters: int
) -> tuple[IntArray, bool] | None: ...
def clean_cast_clusters(
    workers: ThreadPool, source: Source, labels: IntArray
) -> tuple[IntArray, bool]: ...
def compute_cluster_means(values: Floats, labels: IntArray, k: int) -> Floats: ...
def compute_scatter(columns: Floats, labels: IntArray) -> Floats: ...

# By chain: the traces of the log posterior and of the clusters, and the best state's log posterior,
# labels and variants. Then all draws.
_Sampled: TypeAlias = tuple[Floats, IntArray, list[float], IntArray, IntArray, IntArray]

class CrcModel:
    def __init__(
        self,
        values: Floats,
        shrinkage: float,
        shape: float,
        windows: list[list[int]],
        inversion: bool,
    ) -> None: ...
    def sample_chains(self, workers: ThreadPool, schedule: dict[str, float]) -> _Sampled: ...
    def summarise(
        self, workers: ThreadPool, labels: list[int], variants: list[int], concentration: float
    ) -> tuple[IntArray, Floats, Floats, Floats, Floats, Floats]: ...

class TwoWayModel:
    def __init__(self, values: Floats, grid: list[tuple[float, float, float]]) -> None: ...
    def sample_chains(
        self, workers: ThreadPool, schedules: list[dict[str, float]]
    ) -> list[_Sampled]: ...
    def estimate_effects(
        self, workers: ThreadPool, rows: list[int], columns: list[int]
    ) -> tuple[Floats, float, float]: ...

# Each of these inner lists is a pair: for the rows, and for the columns.
_Members: TypeAlias = list[list[int]]
_Effects: TypeAlias = tuple[float, list[Floats]]

class Plaid:
    def __init__(
        self,
        workers: ThreadPool,
        values: Floats,
        background_flags: tuple[bool, bool],
        effect_flags: tuple[bool, bool],
    ) -> None: ...
    def with_layers(
        self, workers: ThreadPool, layers: list[_Members], backfit_count: int
    ) -> Plaid: ...
    def search_layers(
        self, workers: ThreadPool, release_threshold: float, restart_count: int, seed: int
    ) -> list[tuple[float, _Members]]: ...
    def sample_null_sizes(
        self,
        workers: ThreadPool,
        release_threshold: float,
        restart_count: int,
        seed: int,
        permutation_count: int,
    ) -> list[float]: ...
    def sample_chains(
        self,
        workers: ThreadPool,
        initializations: list[tuple[list[_Members], int]],
        sweep_count: int,
        retained_count: int,
    ) -> list[tuple[list[_Effects], list[list[Floats]], Floats, Floats]]: ...
    def get_effects(self) -> list[_Effects]: ...
    def get_residuals(self) -> Floats: ...

def sample_replicate_mixture(
    workers: ThreadPool,
    means: Floats,
    variance_floor: float,
    replicates: tuple[Floats, Floats] | None,
    spherical: bool,
    schedule: dict[str, float],
) -> _Sampled: ...
def sample_partitions(
    log_marginal: Callable[[IntArray], float], row_count: int, schedule: dict[str, float]
) -> _Sampled: ...
def fill_consensus_matrix(
    workers: ThreadPool, row_labels: IntArray, column_labels: IntArray, out: Floats
) -> None: ...
def build_consensus_tree(
    workers: ThreadPool, draws: IntArray, profiles: Floats, max_exact_rows: int
) -> Floats: ...
def compute_affinities(workers: ThreadPool, draws: IntArray, labels: IntArray) -> Floats: ...
def compute_expected_loss(
    workers: ThreadPool, draws: IntArray, labels: IntArray, loss: str
) -> float: ...
def estimate_partition(
    workers: ThreadPool, draws: IntArray, initial_labels: IntArray, loss: str
) -> IntArray: ...
def count_coclustered_pairs(first: IntArray, second: IntArray) -> int: ...
def fit_steps(
    workers: ThreadPool,
    values: Floats,
    times: list[float],
    calibrated: bool,
    permutation: tuple[int, int] | None,
) -> Floats: ...
def compute_hypergeometric_tails(
    workers: ThreadPool, cases: NDArray[np.uint32], population_size: int
) -> Floats: ...

class SharedGroups:
    def __init__(
        self, workers: ThreadPool, memberships: NDArray[np.uint32], row_count: int
    ) -> None: ...
    def count_within_clusters(self, workers: ThreadPool, labels: IntArray) -> IntArray: ...
