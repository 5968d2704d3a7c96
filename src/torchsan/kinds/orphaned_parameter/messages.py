"""What `run` and `check` both say."""

MAKE_ONCE = (
    "make it once, in `__init__`, and keep it as an attribute; "
    "if a size is known only from the input, use a lazy layer such as `nn.LazyLinear`"
)


def in_container(attribute: str, effect: str) -> str:
    return f"`parameters()` does not look into `self.{attribute}`, so {effect}"


def not_a_parameter(attribute: str, optimizer: str) -> str:
    return f"`self.{attribute}` is a plain tensor, and no parameter of the module, so {optimizer} never updates it"


def remade(callee: str, optimizer: str) -> str:
    return (
        f"each step makes a new {f'`{callee}`' if callee else 'one'}, with new weights that {optimizer} does not hold"
    )
