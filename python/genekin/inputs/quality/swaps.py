"""Finds samples whose group label contradicts their values.

Each pair of neighboring groups is examined after its batch and subject effects are removed. A
search finds the labels that explain most of the variance. Changed labels count as a swap only
if the groups then separate cleanly, in many genes, and the given labels explain nothing more.
"""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

import numpy as np

from genekin import kernel
from genekin.inputs.design.factors import Design, build_indicators, count_levels, encode_labels
from genekin.inputs.quality.sample_logs import SampleLogs, select_variable_genes
from genekin.runtime import parallel
from genekin.runtime.arrays import BoolArray, Floats, IntArray

_GENE_COUNT = 500
_MAX_PAIR_COUNT, _MAX_BLOCK_SIZE, _MAX_MOVE_COUNT = 100, 300, 4
_MAX_OTHER_COUNT, _MAX_CANDIDATE_COUNT, _MAX_RECURRENCE_COUNT = 60, 40, 300
_PRIOR_DF = 3
_MIN_GROUP_SIZE, _MAX_SUBJECT_FRACTION = 2, 0.75
# More than the genes of the sex chromosomes, which also split samples cleanly.
_MIN_SUPPORTING_GENE_COUNT = 30
# As fractions of the distance between the two groups, along the line that joins them.
_MAX_POSITION_SD, _MAX_POSITION_ERROR = 0.125, 0.3
_MIN_Z_SCORE, _MIN_INFORMATION = 6, 0.7
# An exchange must reduce the residual sum of squares by the fraction `_MIN_GAIN`, and by
# `_MIN_FRACTION_OF_BEST_GAIN` of the reduction of the best exchange.
_MIN_GAIN, _MIN_FRACTION_OF_BEST_GAIN = 0.2, 0.9
_TOLERANCE = 1e-8

SwapKind = Literal["certain", "ambiguous", "tied", "recurrent"]


class _Block(NamedTuple):
    """The samples of two groups."""

    logs: Floats
    """The most variable genes, without nuisance effects."""
    values: Floats
    """The same, with each gene at unit length."""
    projection: Floats
    """The samples x samples matrix that removes the nuisance effects."""
    gram: Floats


class Swap(NamedTuple):
    """The evidence against one sample's label."""

    example: int
    """A sample that is labeled with the other group."""
    kind: SwapKind

    @property
    def is_flagged(self) -> bool:
        """Whether no unrecorded factor explains the sample as well."""
        return self.kind in ("certain", "ambiguous")


def find_swaps(logs: SampleLogs, design: Design, samples: IntArray) -> dict[int, Swap]:
    """Find the mislabeled samples among `samples`.

    Returns
    -------
    dict of int to Swap
        By sample index. The kind is `ambiguous` if exchanging another pair fits as well. As
        an unrecorded batch would also make it, it is `tied` if half of each group disagrees, and
        `recurrent` if the same difference splits other groups too.
    """
    swaps: dict[int, Swap] = {}
    if not design.has_replicates or logs.values.shape[1] < _MIN_SUPPORTING_GENE_COUNT:
        return swaps
    groups = design.group
    for pair in _list_neighboring_groups(logs, design, samples):
        members = samples[np.isin(groups[samples], pair)]
        for rows in _split_into_blocks(members, design, logs.ranks):
            parallel.stop_if_asked()
            labels = groups[rows] == pair[1]
            if min(labels.sum(), (~labels).sum()) < _MIN_GROUP_SIZE:
                continue
            projection = build_projection(design.batch[rows], design.subject[rows])
            others = samples[~np.isin(groups[samples], pair)]
            exchanges = _search_exchanges(logs, design, rows, labels, others)
            is_suspect, kind = _find_suspects(
                _center_genes(logs.values[rows]), projection, labels, exchanges
            )
            if kind != "tied" and is_suspect.any():
                is_factor = _is_split_recurrent(
                    logs, design, rows[~is_suspect], labels[~is_suspect], others
                )
                kind = "recurrent" if is_factor else kind
            for index in np.flatnonzero(is_suspect):
                swap = Swap(int(rows[labels != labels[index]][0]), kind)
                if swap.is_flagged or rows[index] not in swaps:
                    swaps[int(rows[index])] = swap
            if kind == "certain":
                # A swapped sample would make its group seem swapped with a further group.
                samples = np.setdiff1d(samples, rows[is_suspect])
    return swaps


def _find_suspects(
    values: Floats, projection: Floats, labels: BoolArray, exchanges: Iterable[IntArray]
) -> tuple[BoolArray, SwapKind]:
    """Return the mask of the suspect samples of two groups. `projection` removes nuisances."""
    is_suspect = np.zeros(len(labels), bool)
    # Two exchanged samples can also have the wrong batch and subject.
    for order in exchanges:
        exchanged = projection[np.ix_(order, order)]
        if (
            np.allclose(exchanged, projection)
            or _compute_changed_fraction(labels, labels[order]) >= 0.5
        ):
            continue
        if _is_correction_supported(_build_block(values, exchanged), labels, labels[order]):
            is_suspect |= labels[order] != labels
    if is_suspect.any():
        return is_suspect, "certain" if is_suspect.sum() == 2 else "ambiguous"
    block = _build_block(values, projection)
    corrected = _search_labels(block, labels)
    changed_fraction = _compute_changed_fraction(labels, corrected)
    if not 0 < changed_fraction <= 0.5 or not _is_correction_supported(block, labels, corrected):
        return is_suspect, "certain"
    return (corrected != labels, "certain") if changed_fraction < 0.5 else (~is_suspect, "tied")


def _is_split_recurrent(
    logs: SampleLogs, design: Design, members: IntArray, labels: BoolArray, others: IntArray
) -> bool:
    """Return whether the difference between two groups also lies between replicates in `others`.

    It then belongs to an unrecorded factor. `members` are the two groups' unsuspected samples.
    Whole series can be swapped. So if the two differ only in condition, or only in time, another
    group does not count where its level of that factor predicts its position.
    """
    others = logs.select_references(others, _MAX_RECURRENCE_COUNT)
    projection = build_projection(design.batch[members], design.subject[members])
    contrast = projection @ labels
    if not len(others) or (information := contrast @ contrast) < _TOLERANCE:
        return False
    values = np.nan_to_num(logs.values[members])
    effects = contrast @ values / information
    residual_sum = ((_add_contrast(projection, labels) @ values) ** 2).sum()
    # Noise adds this much to the squared length of the effects.
    noise = residual_sum / max(np.trace(projection) - 1, 1) / information
    midpoint = (values[labels].mean(axis=0) + values[~labels].mean(axis=0)) / 2
    positions = (np.nan_to_num(logs.values[others]) - midpoint) @ effects
    positions /= max(effects @ effects - noise, _TOLERANCE)
    groups = design.group[others]
    residuals = build_projection(design.batch[others], design.subject[others], groups) @ positions
    pair = members[[labels.argmin(), labels.argmax()]]
    factors = [codes for codes in (design.condition, design.time) if np.ptp(codes[pair])]
    for group in np.unique(groups):
        is_member = groups == group
        if np.ptp(residuals[is_member]) > 1 - _MAX_POSITION_ERROR:
            distances = np.abs(np.median(positions[is_member]) - [-0.5, 0.5])
            is_predicted = factors[0][pair] == factors[0][others[is_member][0]]
            if len(factors) > 1 or not (distances[is_predicted] < _MAX_POSITION_ERROR).any():
                return True
    return False


def _center_genes(values: Floats) -> Floats:
    """Subtract each column's mean, and set the missing values to 0."""
    return np.asarray(np.nan_to_num(values - np.nan_to_num(kernel.compute_column_means(values))))


def _compute_changed_fraction(labels: BoolArray, corrected: BoolArray) -> float:
    """Return the larger of the two groups' fractions of changed labels."""
    return float(max((~corrected[labels]).mean(), corrected[~labels].mean()))


def _list_neighboring_groups(
    logs: SampleLogs, design: Design, samples: IntArray
) -> list[tuple[int, int]]:
    """Pair each sample's group with the nearest other one, the most suspicious samples first."""
    values = np.nan_to_num(logs.values[samples])
    levels, groups = np.unique(design.group[samples], return_inverse=True)
    sizes = np.bincount(groups)
    if (sizes >= _MIN_GROUP_SIZE).sum() < 2:
        return []
    for nuisance in design.batch, design.subject:
        codes = encode_labels(nuisance[samples])
        if 1 < count_levels(codes) < len(codes):
            residuals = values - kernel.compute_cluster_means(values, groups, len(levels))[groups]
            values -= kernel.compute_cluster_means(residuals, codes, count_levels(codes))[codes]
    means = kernel.compute_cluster_means(values, groups, len(levels))
    squares = (values**2).sum(axis=1)[:, None] + (means**2).sum(axis=1) - 2 * values @ means.T
    rows = np.arange(len(samples))
    assigned_squares = squares[rows, groups]
    squares[rows, groups] = squares[:, sizes < _MIN_GROUP_SIZE] = np.inf
    order = np.argsort(squares.min(axis=1) - assigned_squares, kind="stable")
    order = order[sizes[groups[order]] >= _MIN_GROUP_SIZE]
    pairs = np.sort(levels[np.column_stack([groups, squares.argmin(axis=1)])[order]], axis=1)
    return list(dict.fromkeys((first, second) for first, second in pairs.tolist()))[
        :_MAX_PAIR_COUNT
    ]


def _split_into_blocks(members: IntArray, design: Design, ranks: IntArray) -> Iterator[IntArray]:
    """Yield subsets of bounded size that hold both groups, and each subject whole."""
    members = members[np.lexsort((ranks[members], design.group[members]))]
    block_count = -(-len(members) // _MAX_BLOCK_SIZE)
    units = encode_labels(design.subject[members])
    if count_levels(units) < 4 * block_count:
        units = np.arange(len(members))
    for block in range(block_count):
        yield members[units % block_count == block]


def build_projection(batches: IntArray, subjects: IntArray, *others: IntArray) -> Floats:
    """Return the samples x samples matrix that removes the mean and these factors' effects."""
    factors = [encode_labels(codes) for codes in (batches, *others)]
    # Subjects that occur once in these two groups are their replicates.
    if count_levels(subjects := encode_labels(subjects)) <= _MAX_SUBJECT_FRACTION * len(subjects):
        factors.append(subjects)
    nuisance = np.hstack([build_indicators(codes) for codes in factors])
    projection: Floats = np.eye(len(batches)) - nuisance @ np.linalg.pinv(nuisance, _TOLERANCE)
    return projection


def _add_contrast(projection: Floats, labels: BoolArray) -> Floats:
    """Return the projection that also removes the difference between the two labels."""
    contrast = projection @ labels
    return projection - np.outer(contrast, contrast) / max(float(contrast @ contrast), _TOLERANCE)


def _build_block(values: Floats, projection: Floats) -> _Block:
    logs = select_variable_genes(projection @ values, _GENE_COUNT)
    values = _scale_genes(logs)
    return _Block(logs, values, projection, values @ values.T)


def _scale_genes(values: Floats) -> Floats:
    """Return the non-constant columns at unit length, so that no few genes dominate."""
    norms = np.linalg.norm(values, axis=0)
    scaled: Floats = values[:, norms > _TOLERANCE] / norms[norms > _TOLERANCE]
    return scaled


def _search_labels(block: _Block, sheet_labels: BoolArray) -> BoolArray:
    """Change one or two labels at a time, while that separates more genes cleanly."""
    labels = sheet_labels.copy()
    for _ in range(_MAX_MOVE_COUNT):
        indicator = labels.astype(float)
        current, moved = [], []
        for matrix in block.gram, block.projection:
            # The quadratic form after flipping labels i and j; on the diagonal, i alone.
            signs = 1 - 2 * indicator
            single = 2 * signs * (matrix @ indicator) + np.diag(matrix)
            double = single[:, None] + single + 2 * np.outer(signs, signs) * matrix
            np.fill_diagonal(double, single)
            current.append(indicator @ matrix @ indicator)
            moved.append(current[-1] + double)
        if current[1] < _TOLERANCE:
            break
        explained = moved[0] / np.where(moved[1] > _TOLERANCE, moved[1], np.inf)
        # The sum of R squared is a quadratic form, but it favors factors that affect many genes a
        # little. So it only shortlists the moves, and the fourth power of R squared decides.
        order = np.argsort(-np.triu(explained), axis=None, kind="stable")[:_MAX_CANDIDATE_COUNT]
        candidates = np.tile(labels, (len(order) + 1, 1))
        for indices in np.unravel_index(order, explained.shape):
            candidates[np.arange(1, len(candidates)), indices] = ~labels[indices]
        contrasts = candidates @ block.projection
        r_squared = (contrasts @ block.values) ** 2
        r_squared /= (contrasts**2).sum(axis=1, keepdims=True).clip(_TOLERANCE)
        gains = np.square(r_squared * r_squared).sum(axis=1)
        if gains.max() <= gains[0] * (1 + _TOLERANCE):
            break
        labels = candidates[gains.argmax()]
    # The opposite labels explain as much.
    return ~labels if (labels != sheet_labels).mean() > 0.5 else labels


def _search_exchanges(
    logs: SampleLogs, design: Design, members: IntArray, labels: BoolArray, others: IntArray
) -> Iterator[IntArray]:
    """Yield the exchanges of two `members` across the groups that most lower the residuals.

    In two groups and two batches, one exchange can turn the group effect into the batch effect.
    The samples `others`, of further groups, show which effect is that of the batch.
    """
    has_batches = count_levels(encode_labels(design.batch[members])) > 1
    others = logs.select_references(others, _MAX_OTHER_COUNT) if has_batches else others[:0]
    blocks = [
        members,
        *(others[design.group[others] == g] for g in np.unique(design.group[others])),
    ]
    rows, size = np.concatenate(blocks), len(members)
    residual_projection = build_projection(
        design.batch[rows], design.subject[rows], design.group[rows]
    )
    values = np.vstack([_center_genes(logs.values[block]) for block in blocks])
    values = select_variable_genes(values, _GENE_COUNT)
    gram = values @ values.T

    def contrast_pairs(matrix: Floats) -> Floats:
        """Return u' matrix u for each u that is the difference of two unit vectors."""
        forms: Floats = np.diag(matrix)[:, None] + np.diag(matrix) - matrix - matrix.T
        return forms

    # An exchange is the reflection I - u u', which changes trace(projection gram) by this.
    changes = contrast_pairs(residual_projection) * contrast_pairs(gram)
    changes -= 2 * contrast_pairs(residual_projection @ gram)
    changes = np.where(labels[:, None] == labels, 0, changes[:size, :size])
    residual_sum = (residual_projection @ gram * residual_projection)[:size].sum()
    limit = min(_MIN_FRACTION_OF_BEST_GAIN * changes.min(), -_MIN_GAIN * residual_sum)
    for pair in np.argwhere(np.triu(changes < limit))[:_MAX_MOVE_COUNT]:
        order = np.arange(len(labels))
        order[pair] = pair[::-1]
        yield order


def _is_correction_supported(block: _Block, labels: BoolArray, corrected: BoolArray) -> bool:
    """Return whether the values support `corrected`, and not `labels`."""
    contrast, sheet_contrast = block.projection @ corrected, block.projection @ labels
    residual_df = round(np.trace(block.projection)) - 1
    # Labels that a nuisance factor absorbs leave a contrast of a few samples, which any noisy
    # sample supports.
    if residual_df < 2 or contrast @ contrast < _MIN_INFORMATION * sheet_contrast @ sheet_contrast:
        return False
    if not _has_effect(block.values, contrast, residual_df):
        return False
    errors = _compute_position_errors(block.logs, block.projection, corrected)
    position_sd = np.sqrt(np.mean(errors**2))
    if position_sd > _MAX_POSITION_SD or np.abs(errors).max() > _MAX_POSITION_ERROR:
        return False
    # Unless the separation is far cleaner, as it is not in a cohort, all genes must agree with the
    # best ones. These are the scores on the unweighted axis, less each sample's own noise.
    projection = _add_contrast(block.projection, corrected)
    scores = block.gram @ contrast - (projection * block.gram).sum() / residual_df * contrast
    is_crossing = np.abs(projection @ scores).max() * (contrast @ contrast) > scores @ contrast / 2
    if is_crossing and position_sd > _MAX_POSITION_SD / 2:
        return False
    # If `labels` have an effect after adjusting for `corrected`, that split is an unrecorded
    # factor. A continuous factor can correlate with `labels`, but does not separate the groups.
    if not _has_effect(_scale_genes(projection @ block.logs), projection @ labels, residual_df - 1):
        return True
    errors = _compute_position_errors(block.logs, projection, labels)
    return residual_df > 2 and bool(np.sqrt(np.mean(errors**2)) > 2 * _MAX_POSITION_SD)


def _compute_position_errors(logs: Floats, projection: Floats, labels: BoolArray) -> Floats:
    """Return each sample's distance from its group, as a fraction of the groups' distance.

    The axis between the groups is fitted without the sample. Each gene's weight is that of diagonal
    discriminant analysis times its squared t, so that noise and other factors add little.
    """
    contrast, residual_projection = projection @ labels, _add_contrast(projection, labels)
    residuals = residual_projection @ logs
    diagonal = np.diag(residual_projection).clip(_TOLERANCE)[:, None]
    # The deletion formulas of least squares; row i has the fit without sample i.
    prediction_errors = residuals / diagonal
    effects = (contrast @ logs - contrast[:, None] * prediction_errors) / (contrast @ contrast)
    residual_sums = (residuals**2).sum(axis=0) - residuals * prediction_errors
    prior_sum = _PRIOR_DF * np.median(residual_sums) / max(np.trace(residual_projection) - 1, 1)
    weights = effects**3 / (residual_sums + prior_sum).clip(_TOLERANCE) ** 2
    # No gene contributes more than the 30th, so that the sex chromosomes cannot define the axis.
    contributions = (weights * effects).clip(1e-300)
    limits = np.sort(contributions, axis=1)[:, -_MIN_SUPPORTING_GENE_COUNT:][:, :1]
    weights *= np.minimum(1, limits / contributions)
    distances = (weights * effects).sum(axis=1).clip(1e-300)
    return np.asarray((weights * prediction_errors * np.sqrt(diagonal)).sum(axis=1) / distances)


def _has_effect(values: Floats, contrast: Floats, residual_df: int) -> bool:
    """Return whether the genes' summed adjusted R squared for `contrast` is beyond noise."""
    if contrast @ contrast < _TOLERANCE:
        return False
    r_squared = (contrast @ values) ** 2 / (contrast @ contrast)
    total = (1 - (1 - r_squared) * (residual_df + 1) / residual_df).sum()
    # In noise, R squared follows Beta(1/2, residual_df / 2), and the total has mean 0.
    null_sd = np.sqrt(2 * len(r_squared) / (residual_df * (residual_df + 3)))
    return bool(total >= max(_MIN_SUPPORTING_GENE_COUNT, _MIN_Z_SCORE * null_sd))
