"""Declare the settings of `wgcna`."""

from typing import Literal

from pydantic import Field

from genekin import kernel
from genekin.plugin import Settings


class Wgcna(Settings):
    metric: Literal["pearson", "bicor", "spearman"] = "pearson"
    """The correlation r. `bicor` is robust to outlying samples."""
    network: kernel.NetworkType = "signed"
    """The adjacency is ((1 + r) / 2)^power if `signed`, |r|^power if `unsigned`, and max(r,
    0)^power if `signed_hybrid`."""
    within_batches: bool = True
    """Whether each gene is centered within each declared batch, so that batch effects form no
    module. R's WGCNA has no such step."""
    power: float | None = Field(None, ge=1, le=50)
    """The soft-thresholding power. By default it is selected by the scale-free fit."""
    min_scale_free_fit: float = Field(0.8, gt=0, le=1)
    """The signed R^2 that a selected power must reach."""
    signed_overlap: bool = True
    """In an unsigned network: whether paths of opposite sign cancel in the topological overlap."""
    min_size: int = Field(30, ge=2)
    """The minimum number of genes in a module."""
    deep_split: int = Field(2, ge=0, le=4)
    """The sensitivity of the dynamic cut. Higher values give more and smaller modules."""
    max_height: float = Field(0.995, gt=0, le=1)
    """The dynamic cut ignores the merges above this value of 1 - overlap."""
    assign_remaining: bool = True
    """Whether genes between modules join the nearest module on their branch (the PAM stage)."""
    min_membership: float = Field(0.3, ge=0, le=1)
    """A gene whose correlation with its eigengene (kME) is lower leaves its module."""
    min_core_membership: float = Field(0.5, ge=0, le=1)
    """A module needs `min_size` / 3 genes with a higher kME."""
    reassign_p_ratio: float = Field(1e-6, ge=0, le=1)
    """A gene moves to another module if the p-value of its kME there is below this multiple of the
    p-value in its own. 0 disables it."""
    merge_height: float = Field(0.15, ge=0, le=1)
    """Modules are merged if their eigengenes are within this distance, 1 - r. 0 disables it."""
    noise_filter: bool = True
    """Removes the genes and modules whose kME is attainable by chance, which matters below about
    100 samples. R's WGCNA has no such step."""
    max_edges: int = Field(2000, ge=0, le=1_000_000)
    """The number of edges of highest overlap that are stored for each module, for export."""
    min_edge_weight: float = Field(0, ge=0, le=1)
    """Edges with a lower overlap are not stored."""
