"""How factors are labelled in files and figures."""


def factor_name(factor: int) -> str:
    return f"factor_{factor}"


def factor_names(count: int) -> list[str]:
    return [factor_name(factor) for factor in range(count)]
