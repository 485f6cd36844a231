"""Poisson NMF, which is also the multinomial topic model."""

from dataclasses import KW_ONLY, dataclass

from countfactor.checks import require_choice
from countfactor.likelihoods.poisson import Poisson
from countfactor.models.non_negative import NonNegative
from countfactor.models.observations import Observations
from countfactor.models.topics import TopicsMixin
from countfactor.solvers.multiplicative import Multiplicative
from countfactor.solvers.newton import Detour, Newton


@dataclass(eq=False, repr=False)
class PoissonNMF(TopicsMixin, NonNegative):
    """x ~ Poisson(η), with η = `embedding_` @ `components_` and both non-negative.

    Parameters
    ----------
    solver : "newton" or "em"
        "em" runs the classical multiplicative updates and nothing else, for comparisons.
    l1, l2 : float
        Penalties on the entries of both factors.

    See `Factorization` for the shared parameters and attributes.
    """

    _: KW_ONLY
    solver: str = "newton"

    def _check_settings(self) -> None:
        super()._check_settings()
        require_choice("solver", self.solver, ("newton", "em"))

    def _likelihood(self) -> Poisson:
        return Poisson()

    def _newton(self, data: Observations, rank: int) -> Newton:
        newton = super()._newton(data, rank)
        return Multiplicative(**vars(newton)) if self.solver == "em" else newton

    def _detour(self, data: Observations, newton: Newton) -> Detour:
        return None if self.solver == "em" else super()._detour(data, newton)

    def _settles_rows(self) -> bool:
        return self.solver != "em"
