"""What the estimators with a negative binomial dispersion share."""

from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from countfactor.checks import require_choice, require_number
from countfactor.models.maximum_likelihood import MaximumLikelihood
from countfactor.models.observations import Observations
from countfactor.solvers.dispersion import KINDS, LEAST, Dispersion, gamma_terms
from countfactor.solvers.newton import Nuisance
from countfactor.solvers.parameters import Columns, Parameters, Placed

_FIRST_GUESS, _FIRST_STEPS = 0.3, 3


@dataclass(eq=False, repr=False)
class Overdispersed(MaximumLikelihood):
    """`dispersion_` is a number, an array for "feature" or "sample", or a pair for "both"."""

    _: KW_ONLY
    dispersion: str | float = "feature"

    if TYPE_CHECKING:
        dispersion_: Any = field(init=False)

    def _kind(self) -> str | None:
        """One of `KINDS` or "fixed"; None if the counts are Poisson after all."""
        return self.dispersion if isinstance(self.dispersion, str) else "fixed"

    def _check_settings(self) -> None:
        super()._check_settings()
        if isinstance(self.dispersion, str):
            require_choice("dispersion (or a number)", self.dispersion, KINDS)
        else:
            require_number("dispersion", self.dispersion)

    def _with_dispersion(self, data: Observations, start: Parameters) -> Parameters:
        """Give a start its dispersion: the fixed one, or a few steps towards a shared one."""
        (n, p), kind, passes = data.matrix.shape, self._kind(), data.passes
        if kind is None:
            return start
        value = max(LEAST, float(self.dispersion)) if kind == "fixed" else _FIRST_GUESS
        columns = replace(start.columns, dispersion=np.full(p, value))
        if kind != "fixed":
            placed = passes.place(replace(start, columns=columns))
            for _step in range(_FIRST_STEPS):
                placed = Dispersion(self._likelihood(), "shared").improved(passes, placed, 1.0)
            columns = passes.collect(placed).columns
        if kind == "sample":
            rows = replace(start.rows, dispersion=np.full(n, np.mean(columns.dispersion)))
            return Parameters(rows, start.columns)
        return Parameters(
            replace(start.rows, dispersion=np.ones(n) if kind == "both" else None), columns
        )

    def _nuisances(self, data: Observations) -> tuple[Nuisance, ...]:
        if (kind := self._kind()) is None:
            return super()._nuisances(data)
        centre = 0.0 if kind == "both" else None
        return (*super()._nuisances(data), Dispersion(self._likelihood(), kind, centre))

    def _new_nuisances(self, data: Observations) -> tuple[Nuisance, ...]:
        if self._kind() not in ("sample", "both"):
            return super()._new_nuisances(data)
        dispersion = Dispersion(self._likelihood(), "sample", self._row_centre())
        return (*super()._new_nuisances(data), dispersion)

    def _row_centre(self) -> float:
        return 0.0 if self._kind() == "both" else float(np.log(self.dispersion_).mean())

    def _new_parameters(self, data: Observations, features: np.ndarray) -> Parameters:
        parameters = super()._new_parameters(data, features)
        if self._kind() not in ("sample", "both"):
            return parameters
        shares = np.full(data.matrix.shape[0], np.exp(self._row_centre()))
        return replace(parameters, rows=replace(parameters.rows, dispersion=shares))

    def _log_likelihood(self, data: Observations, placed: Placed, loss: float) -> float:
        extra = 0.0 if self._kind() is None else gamma_terms(data.passes, placed)
        return super()._log_likelihood(data, placed, loss) + extra

    def _attributes(self, data: Observations, parameters: Parameters) -> dict[str, Any]:
        rows, columns, kind = (
            parameters.rows.dispersion,
            parameters.columns.dispersion,
            self._kind(),
        )
        dispersion = {None: None, "feature": columns, "sample": rows, "both": (rows, columns)}
        value = dispersion[kind] if kind in dispersion else float(np.max(columns))
        return {**super()._attributes(data, parameters), "dispersion_": value}

    def _columns(self, features: np.ndarray) -> Columns:
        if self._kind() in (None, "sample"):
            return super()._columns(features)
        shares = self.dispersion_[1] if self._kind() == "both" else self.dispersion_
        shares = np.broadcast_to(shares, self.n_features_in_)[features]
        return replace(super()._columns(features), dispersion=shares)

    def _dispersion_at(self, rows: np.ndarray, columns: np.ndarray) -> Any:
        match self._kind():
            case "feature":
                return self.dispersion_[columns]
            case "sample":
                return self.dispersion_[rows]
            case "both":
                return self.dispersion_[0][rows] * self.dispersion_[1][columns]
        return self.dispersion_
