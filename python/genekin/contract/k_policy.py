"""Describes how an algorithm gets its number of clusters, and how its fits at several k relate."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class KPolicy:
    """The meaning of an `Algorithm`'s six options on k. The framework reads only this."""

    accepts_k: bool
    """The user may give a k."""
    requires_k: bool
    """The user must give a k, or else the `alternative_setting`."""
    default_ks: tuple[int, ...]
    """The values of k to fit if the user gives none."""
    alternative_setting: str | None
    """A setting, such as a threshold, that determines k."""
    is_batched: bool
    """One call of `fit` returns the fits at all k."""
    has_independent_fits: bool
    """The fit at one k does not depend on which others are requested."""
    explores: bool
    """Given no k, it returns fits at several, the selected one first."""

    @classmethod
    def derive(
        cls,
        k: str,
        default_k: Sequence[int],
        instead_of_k: str | None,
        *,
        every_k: bool,
        each_k_alone: bool,
        explores: bool,
    ) -> Self:
        """Return the policy of these options, or raise a `ValueError` if they contradict."""
        if k not in ("required", "optional", "never"):
            raise ValueError(f"k must be 'required', 'optional' or 'never', got {k!r}")
        if explores and not every_k:
            raise ValueError("explores=True needs every_k=True")
        if k == "never" and len(default_k):
            raise ValueError(f"k='never' allows no default_k, got {default_k!r}")
        return cls(
            accepts_k=k != "never",
            requires_k=k == "required" and not len(default_k),
            default_ks=tuple(default_k),
            alternative_setting=instead_of_k,
            is_batched=every_k,
            has_independent_fits=each_k_alone or not every_k,
            explores=explores,
        )
