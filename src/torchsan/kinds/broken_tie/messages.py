"""What `run` and `check` both say of a broken tie."""

TIED = "they were tied here"
TRAINED = "from this step on they differ"


def separated(tied: str, original: str) -> str:
    return f"after this, `{tied}` and `{original}` are separate parameters"
