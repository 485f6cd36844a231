import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from countfactor.data.containers import as_matrix

X = np.random.default_rng(0).poisson(0.8, (13, 7))


def values(matrix):
    return matrix.assemble([block.by_row.csr().toarray() for block in matrix.blocks])


def scrambled():
    """Unsorted int64 indices, repeated entries and stored zeros."""
    rows, columns = np.nonzero(X >= 0)
    order = np.lexsort((np.random.default_rng(1).random(2 * X.size), np.tile(rows, 2)))
    data = np.concatenate([X.ravel() // 2, X.ravel() - X.ravel() // 2])[order]
    return sparse.csr_array((data, np.tile(columns, 2)[order], np.arange(14) * 14), X.shape)


CONTAINERS = {
    **{
        kind: sparse.csr_array(X).asformat(kind)
        for kind in ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"]
    },
    **{str(np.dtype(t)): X.astype(t) for t in ("u1", "i2", "f2", "f4", ">f8", "O")},
    "spmatrix": sparse.csc_matrix(X),
    "scrambled": scrambled(),
    "fortran": np.asfortranarray(X),
    "list": X.tolist(),
    "frame": pd.DataFrame(X),
    "nullable": pd.DataFrame(X).astype("Int64"),
    "sparse frame": pd.DataFrame(X).astype(pd.SparseDtype(int, 0)),
    "anndata": anndata.AnnData(sparse.csr_matrix(X)),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_every_container_gives_the_same_canonical_entries(name):
    (block,) = as_matrix(CONTAINERS[name]).blocks
    for entries, wanted in (block.by_row, X), (block.by_column, X.T):
        csr = sparse.csr_array(wanted)
        assert entries.indices.tolist() == csr.indices.tolist()
        assert entries.values.tolist() == csr.data.tolist()


def test_the_callers_arrays_are_left_alone():
    given, copy = scrambled(), scrambled()
    as_matrix(given)
    assert given.indices.tolist() == copy.indices.tolist()
    assert given.data.tolist() == copy.data.tolist()


@pytest.mark.parametrize("kind", ["coo", "csr", "csc"])
def test_repeated_entries_of_a_narrow_type_do_not_wrap(kind):
    data, index = np.array([200, 200], np.uint8), np.zeros(2, int)
    arrays = (data, (index, index)) if kind == "coo" else (data, index, [0, 2])
    assert values(as_matrix(getattr(sparse, f"{kind}_array")(arrays, shape=(1, 1)))) == 400


def test_a_count_too_large_for_float32_is_kept_exactly():
    assert values(as_matrix(np.array([[2**40 + 1, 1]])))[0, 0] == 2**40 + 1


def test_names_are_kept():
    matrix = as_matrix(pd.DataFrame([[1, 2]], index=["cell"], columns=["a", "b"]))
    assert (list(matrix.sample_names), list(matrix.feature_names)) == (["cell"], ["a", "b"])


def test_every_way_of_saying_missing_is_the_same():
    missing = np.random.default_rng(2).random(X.shape) < 0.2
    holed = np.where(missing, np.nan, X)
    wanted = as_matrix(holed).blocks[0].by_row
    for matrix in (
        as_matrix(sparse.csr_array(holed)),
        as_matrix(np.ma.masked_array(X, missing)),
        as_matrix(np.where(missing, -np.inf, X), weights=~missing),
        as_matrix(sparse.csc_array(X), weights=sparse.csr_array(~missing)),
    ):
        entries = matrix.blocks[0].by_row
        for name in "indptr", "indices", "values", "weights":
            np.testing.assert_array_equal(getattr(entries, name), getattr(wanted, name))


def test_regrouping_and_selecting_keep_the_order_of_rows():
    grouped = as_matrix(X).grouped(np.arange(13) % 3)
    assert len(grouped.blocks) == 3
    np.testing.assert_array_equal(values(grouped), X)
    taken = grouped.take_rows(np.array([1, 2, 8])).take_columns(np.array([5, 0]))
    np.testing.assert_array_equal(values(taken.in_memory()), X[[1, 2, 8]][:, [5, 0]])


@pytest.mark.parametrize(
    ("value", "problem"), [(-1, "Negative"), (np.inf, "Infinite"), (1e200, "too large")]
)
def test_a_bad_value_is_named_with_its_place(value, problem):
    frame = pd.DataFrame(np.ones((3, 2)), index=list("abc"), columns=["x", "y"])
    frame.iloc[2, 1] = value
    with pytest.raises(ValueError, match=rf"{problem}.*row 2 \('c'\), column 1 \('y'\)"):
        as_matrix(frame)


def test_a_column_of_text_is_named():
    with pytest.raises(ValueError, match="Column 'gene' is not numeric"):
        as_matrix(pd.DataFrame({"gene": ["CD3E"], "cell": [1]}))


def test_an_index_outside_the_matrix_is_refused():
    damaged = sparse.csr_array(X)
    damaged.indices[-1] = 1000
    with pytest.raises(ValueError, match="outside its shape"):
        as_matrix(damaged)
