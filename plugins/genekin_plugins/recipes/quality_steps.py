"""Plans the handling of outlying and swapped samples."""

from genekin.plugin import OUTLIER, SWAPPED, assess_samples, find_assessment_obstacle
from genekin_plugins.recipes.builder import PlanBuilder
from genekin_plugins.transforms.exclude_outliers import QualityActions, exclude_flagged_samples


def add_quality_steps(builder: PlanBuilder, actions: QualityActions) -> None:
    """Add `exclude_outliers` if a sample is unusual.

    Without the step, a run assesses the raw data. So it is also added if that would differ, because
    of a declared scale or of earlier steps.
    """
    scale = builder.declared_scale
    if find_assessment_obstacle(builder.data, scale):
        return
    quality = assess_samples(builder.data, scale)
    builder.data = exclude_flagged_samples(builder.data, quality, actions)
    if scale or builder.steps or quality.evidence:
        names = set(QualityActions.model_fields)
        settings = actions.model_dump(include=names, exclude_defaults=True)
        settings |= {"scale": scale} if scale else {}
        builder.steps.append({"exclude_outliers": settings} if settings else "exclude_outliers")
    if actions.outliers == "exclude" and (described := quality.describe_samples(OUTLIER)):
        builder.decisions.append(
            f"Excluded as outlying: {described}. To prevent that, use --outliers keep."
        )
    if actions.swaps == "exclude" and (described := quality.describe_samples(SWAPPED)):
        builder.decisions.append(f"Excluded as swapped: {described}.")
