"""Escapes text that a spreadsheet would execute as a formula, and restores it.

The escape is one leading apostrophe. The pattern skips leading apostrophes, so it matches a text
exactly when it matches the escaped text, which makes the mapping reversible.
"""

import re

_ESCAPE = "'"
# A spreadsheet's import may strip leading whitespace and double quotes before it evaluates a field.
_FORMULA = re.compile(r"""['"\s]*(?:[=@]|[+-].*[(|!])""", re.DOTALL)


def escape_formula(text: str) -> str:
    """Return `text`, after an apostrophe if a spreadsheet would execute it."""
    return _ESCAPE + text if _FORMULA.match(text) else text


def unescape_formula(text: str) -> str:
    """Remove the apostrophe with which genekin escapes a spreadsheet formula.

    Parameters
    ----------
    text : str
        A field of a delimited file.

    Returns
    -------
    str
        `text` itself if it is not an escaped formula.
    """
    return text[1:] if text.startswith(_ESCAPE) and _FORMULA.match(text) else text
