"""The classes that a user names again, so that a stored config may run them."""

from collections.abc import Iterable, Mapping
from typing import Any

from dfm.errors import InputError
from dfm.methods.spec import STAGES
from dfm.methods.users.code import Code, Named, code_of, is_users, refer_to


def as_list(value: Any) -> list[Any]:
    is_several = isinstance(value, Iterable) and not isinstance(value, str | type)
    return list(value) if is_several else [value]


def named_code(solvers: Iterable[Named], settings: Mapping[str, Any] | None) -> Code:
    named = list(solvers)
    for key, values in (settings or {}).items():
        if key not in STAGES:
            raise InputError(
                f"a store's config fixes its settings, so leave out {key!r}; "
                f"only your own {', '.join(STAGES[:-1])} or {STAGES[-1]} is named again"
            )
        named += as_list(values)
    return code_of(refer_to(each) for each in named if is_users(each))
