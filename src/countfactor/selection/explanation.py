"""Why a search chose what it did, in a few lines."""

from collections.abc import Sequence

from countfactor.selection.comparison import describe, margin
from countfactor.selection.search import beats, highest, name_of
from countfactor.selection.trials import Trial
from countfactor.selection.walks import LADDERS, Walk


def explained(winner: Walk, walks: Sequence[Walk], spectral: int | None) -> list[str]:
    choice = winner.choice
    count = choice.n_components
    lines = [f"Chose {describe(choice.estimator)} with {count} factor{'s' * (count != 1)}."]
    others = [walk.choice for walk in walks if walk is not winner and not walk.choice.error]
    if others:
        rivals = sorted(others, key=lambda trial: -trial.score)[:3]
        lines.append(_against("Family", choice, {name_of(t.estimator): t for t in rivals}))
    if spectral is not None:
        lines.append(f"{_rank_line(winner)} The spectrum suggested {spectral}.")
    lines.extend(_scale_line(winner, name) for name in winner.open if name in LADDERS)
    if (baseline := winner.search.bench.baseline) is not None:
        lines.append(_baseline_line(choice, baseline))
    return lines


def replay_line(winner: Walk, replays: dict[Trial, Walk], n_masks: int) -> str:
    (choice,) = (trial for trial, walk in replays.items() if walk is winner)
    rivals = {name_of(trial.estimator): trial for trial in replays if trial is not choice}
    return _against(f"On {n_masks} fresh masks, which decided between the closest", choice, rivals)


def _rank_line(walk: Walk) -> str:
    rank = walk.choice.estimator.n_components
    fewer = sorted(k for k in walk.ranks if k < rank)[-1:]
    more = [trial for k, trial in walk.ranks.items() if k > rank]
    rivals = [walk.ranks[k] for k in fewer] + ([highest(more)] if more else [])
    line = _against("Rank", walk.choice, {f"k={t.estimator.n_components}": t for t in rivals})
    if rank == walk.limits.most:
        line += " This is the highest rank that is searched, and more may be better."
    return line


def _scale_line(walk: Walk, name: str) -> str:
    chosen = walk.choice.estimator
    tried = {
        getattr(trial.estimator, name): trial
        for trial in walk.search.trials.values()
        if type(trial.estimator) is type(chosen)
        and trial.estimator.n_components == chosen.n_components
        and trial.estimator.use_size_factors == chosen.use_size_factors
    }
    value = getattr(chosen, name)
    nearest = sorted(v for v in tried if v < value)[-1:] + sorted(v for v in tried if v > value)[:1]
    return _against("Scale", walk.choice, {f"{name}={v:g}": tried[v] for v in nearest})


def _baseline_line(choice: Trial, baseline: Trial) -> str:
    if beats(choice, baseline, 2):
        return f"It is {margin(choice, baseline)} above the rank-one baseline."
    return "It does no better than the rank-one baseline: these counts show no clear structure."


def _against(topic: str, choice: Trial, rivals: dict[str, Trial]) -> str:
    parts = [f"{name} {_standing(rival, choice)}" for name, rival in rivals.items()]
    return f"{topic}: {'; '.join(parts) or 'nothing else was tried'}."


def _standing(rival: Trial, choice: Trial) -> str:
    if rival.error is not None:
        return "failed"
    if rival.score <= choice.score:
        return f"is {margin(rival, choice)} lower"
    return f"is {margin(rival, choice)} higher, too little to prefer it"
