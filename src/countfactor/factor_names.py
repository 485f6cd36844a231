"""How factors are labelled in files and figures."""


def factor_names(count: int) -> list[str]:
    return [f"factor_{factor}" for factor in range(count)]
