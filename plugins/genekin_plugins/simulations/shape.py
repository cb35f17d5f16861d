"""Check the size of a simulated matrix, and create its gene ids."""

from genekin.plugin import InputError, Need, require_memory

_MAX_VALUES = 10**9


def create_gene_ids(gene_count: int, sample_count: int) -> list[str]:
    """Return the gene ids, or raise if the matrix is too large. Call it before allocating."""
    if gene_count * sample_count > _MAX_VALUES:
        raise InputError(
            f"a simulation may have at most {_MAX_VALUES:,} values, "
            f"got {gene_count:,} x {sample_count:,}"
        )
    requirement = Need(gene_count * (32 * sample_count + 300), "Simulate fewer genes or samples.")
    require_memory(requirement, f"simulating {gene_count:,} x {sample_count:,} values")
    return [f"g{i + 1}" for i in range(gene_count)]
