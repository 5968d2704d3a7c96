"""Keeps what has been worked out about a tree, so that a file with many findings is not searched for each."""

import ast
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


def cached(function: Function) -> Function:
    """Like `functools.cache`, but the answers are kept on the first argument, such as a node, and die with it.

    Callers share an answer, and must not change it. An argument that is a function must not be made for the call.
    """

    @wraps(function)
    def lookup(owner: Any, *arguments: Any) -> Any:
        answers, key = vars(owner).setdefault("_answers", {}), (function, *arguments)
        if key not in answers:
            answers[key] = function(owner, *arguments)
        return answers[key]

    return cast(Function, lookup)


def forget(tree: ast.AST) -> None:
    """Drop the answers about a tree and its nodes, since something that they rest on has changed."""
    for node in ast.walk(tree):
        vars(node).pop("_answers", None)
