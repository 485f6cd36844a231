"""Works out from the first rows of a table where its names and its numbers are."""

import re
from dataclasses import dataclass
from itertools import pairwise
from statistics import median_high

from countfactor.data.readers.table_numbers import MISSING, is_number
from countfactor.data.readers.table_rows import Row

_NAME_HEADING = re.compile(
    r"unnamed: 0|\.\.\.1|(.*[ _.])?(id|name)s?|index|(entrez|gene|cell|sample|barcode|feature|doc"
    r"|document|term|word|row|symbol|otu)s?(id|name)?",
    re.IGNORECASE,
)
_ID_HEADING = re.compile(r"(entrez|gene|cell|sample)[ _.]?(gene)?[ _.]?id", re.IGNORECASE)
_FEATURECOUNTS_HEADINGS = ["Geneid", "Chr", "Start", "End", "Strand", "Length"]
_COLUMNS_SAMPLED = 200
# So many counts in a row hardly ever rise by chance.
_ORDERLY_RUN = 8


@dataclass(frozen=True)
class Layout:
    """The positions of a table's parts. `labels` are columns of text other than the names."""

    titles: list[Row]
    first_line: int
    headings: list[str] | None
    names: int | None
    labels: list[int]
    values: list[int]


def find_layout(rows: list[Row], header: bool | None, row_names: bool | None) -> Layout:
    """Lay out a table from its first rows that are not empty, or say what is ambiguous."""
    if not rows:
        raise ValueError("the file is empty.")
    titles, heading, body = _split_at_header(rows, header, row_names)
    headings = None if heading is None else _aligned(heading, body)
    width = median_high(len(row.cells) for row in body) if headings is None else len(headings)
    text: list[int] = []
    values: list[int] = []
    for position in range(width):
        title = headings[position] if headings else ""
        if not title and not any(row.cell(position) for row in body):
            continue
        later_ids = bool(text or values) and _ID_HEADING.fullmatch(title)
        (text if later_ids or _is_text(body, position) else values).append(position)
    if headings and headings[:6] == _FEATURECOUNTS_HEADINGS:
        text, values = sorted({*range(6), *text}), [at for at in values if at >= 6]
    first = min(text[:1] + values[:1], default=0)
    if row_names is None:
        row_names = first in text or _names_column(first, headings, body, values)
    if row_names and first in values:
        text.insert(0, values.pop(0))
    elif not row_names and first not in text:
        # A last column of text with no heading is the row names of a reordered table.
        row_names = headings is not None and bool(text) and not headings[text[0]]
    if not values:
        raise ValueError(f"line {body[0].line} has no numbers: {_quoted(body[0])}.")
    if len(values) == 1 and len(text) > 1:
        raise ValueError(
            f"line {body[0].line} looks like a list of entries, {_quoted(body[0])}. "
            "Pivot it to a row for each sample and a column for each feature."
        )
    if unnamed := [at for at in values if headings and not headings[at]]:
        raise ValueError(f"column {unnamed[0] + 1} has numbers but no name in the header.")
    names = text.pop(0) if row_names else None
    return Layout(titles, body[0].line, headings, names, text, values)


def _split_at_header(
    rows: list[Row], header: bool | None, row_names: bool | None
) -> tuple[list[Row], Row | None, list[Row]]:
    """The title rows, the header if there is one, and the rows of data."""
    late = rows[len(rows) // 2 :]
    width = median_high(row.width for row in late)
    widest = max(row.width for row in late)
    sampled = range(0, widest, 1 + widest // _COLUMNS_SAMPLED)
    numeric = [at for at in sampled if any(is_number(row.cell(at)) for row in late)]
    if not numeric:
        raise ValueError(f"it has no rows of numbers; line {rows[-1].line} is {_quoted(rows[-1])}.")

    def is_wordy(row: Row) -> bool:
        cells = [row.cell(at) for at in numeric]
        return 2 * sum(map(_is_word, cells)) >= max(1, sum(cell not in MISSING for cell in cells))

    def is_title(row: Row, following: Row) -> bool:
        lone = sum(map(bool, row.cells)) == 1 and row.cells[0] and not is_number(row.cells[0])
        if row.width < width - 1 and len(row.cells) < width - 1:
            return True
        if lone or row.cells[0].startswith("#") or row.width < width - 1:
            return bool(lone and width > 2) or may_be_header(following)
        return False

    def may_be_header(following: Row) -> bool:
        return is_wordy(following) or following.width < width - 1 or not following.cells[0]

    start = 0
    while start + 1 < len(rows) and is_title(rows[start], rows[start + 1]):
        start += 1
    # In a narrow table, a title can be as wide as the header below it.
    for at in range(start + 1, min(start + 8, len(rows) - 1)):
        if rows[at].line > rows[at - 1].line + 1 and rows[at].width >= width - 1:
            start = at if all(_is_word(rows[at].cell(column)) for column in numeric) else start
    titles, first, rest = rows[:start], rows[start], rows[start + 1 :]
    if header is None:
        wide = [row for row in titles if row.width > 1 and not row.cells[0].startswith("#")]
        if wide and first.cells[0] and not is_wordy(first):
            raise ValueError(
                f"line {wide[-1].line} has {wide[-1].width} fields, but those below have {width}."
            )
        header = is_wordy(first) or _numeric_header(first, rest, numeric, row_names)
    if not header:
        return titles, None, [first, *rest]
    if not rest:
        raise ValueError(f"it has a header on line {first.line}, and no rows below it.")
    if len(numeric) > 1 and all(_is_word(rest[0].cell(at)) for at in numeric):
        raise ValueError(
            f"lines {first.line} and {rest[0].line} both look like a header. Keep one of them."
        )
    return titles, first, rest


def _numeric_header(first: Row, rest: list[Row], numeric: list[int], named: bool | None) -> bool:
    """Whether a first row made mostly of numbers holds ids."""
    cells = [cell for cell in first.cells if cell]
    if not rest or any(_is_word(first.cell(at)) for at in numeric if at):
        return bool(rest) and len(set(cells)) == len(cells)
    has_names = bool(named) or _is_text(rest, 0)
    if not first.cells[0] and all(row.cells[0] for row in rest):
        return True
    if has_names and all(row.width == first.width + 1 for row in rest):
        return True
    if _NAME_HEADING.fullmatch(first.cells[0]) and len(set(cells)) == len(cells):
        return True
    ids = [cell for cell in cells if not _is_word(cell)]
    others = [[row.cell(at) for at in numeric] for row in rest]
    labelled = has_names or _is_word(first.cells[0])
    if _is_numbering(ids) and len(ids) >= (4 if labelled else _ORDERLY_RUN):
        return True
    if _could_be_ids(ids) and (labelled or _stand_out(ids, others)):
        raise ValueError(
            f"line {first.line} could be numeric names or data: {_quoted(first)}. Give the columns "
            "a header of text, or header=True or header=False in Python."
        )
    return False


def _names_column(at: int, headings: list[str] | None, body: list[Row], values: list[int]) -> bool:
    """Whether a first column made mostly of numbers holds ids."""
    title = None if headings is None else headings[at]
    if title == "":
        return True
    ids = [row.cell(at) for row in body]
    named = title is not None and bool(_NAME_HEADING.fullmatch(title))
    if named and len(set(ids)) == len(ids):
        return True
    others = [[row.cell(column) for row in body] for column in values[1:_COLUMNS_SAMPLED]]
    if named or (_could_be_ids(ids) and _stand_out(ids, others)):
        raise ValueError(
            f"the first column could be numeric names or data: {', '.join(ids[:3])}, ... If they "
            "are names, empty their header cell; or give row_names=True or False in Python."
        )
    return False


def _aligned(heading: Row, body: list[Row]) -> list[str]:
    """A heading for each column. R's write.table gives none to the row names."""
    cells = heading.cells[: heading.width]
    longer = sum(row.width == len(cells) + 1 for row in body)
    if 2 * longer <= len(body):
        return cells
    if len(heading.cells) > len(cells) and _is_text(body, len(cells)) and not _is_text(body, 0):
        return [*cells, ""]
    if not cells[0] or (_NAME_HEADING.fullmatch(cells[0]) and not _is_text(body, 1)):
        raise ValueError(
            f"the header on line {heading.line} has {len(cells)} fields, but the rows below have "
            f"{len(cells) + 1}. Is a name missing?"
        )
    return ["", *cells]


def _is_word(cell: str) -> bool:
    return cell not in MISSING and not is_number(cell)


def _is_text(rows: list[Row], position: int) -> bool:
    """Whether a column is mostly words. Others, like 5% or $5, are errors and not labels."""
    if position and is_number(rows[0].cell(position)) and is_number(rows[-1].cell(position)):
        return False
    cells = [cell for row in rows if (cell := row.cell(position)) not in MISSING]
    words = [cell for cell in cells if _is_word(cell)]
    if position:
        words = [word for word in words if any(map(str.isalpha, word)) and word[0] != "#"]
    return 2 * len(words) > len(cells)


def _could_be_ids(cells: list[str]) -> bool:
    return all(map(str.isdecimal, cells)) and len(set(cells)) == len(cells)


def _is_numbering(cells: list[str]) -> bool:
    return any(cells == [str(at) for at in range(one, one + len(cells))] for one in (0, 1))


def _stand_out(cells: list[str], others: list[list[str]]) -> bool:
    """Whether distinct whole numbers are too orderly or too unlike the others to be counts."""
    ids = [int(cell) for cell in cells]
    if len(ids) < 3:
        return False
    if _is_numbering(cells) or (len(ids) >= _ORDERLY_RUN and all(a < b for a, b in pairwise(ids))):
        return True
    counts = [int(cell) for line in others for cell in line if cell.isdecimal()]
    if counts and min(ids) > 10 * max(counts):
        return True
    return len(ids) >= 20 and all(len(set(line)) < 0.8 * len(line) for line in others)


def _quoted(row: Row) -> str:
    return repr(" ".join(row.cells[:6])[:60])
