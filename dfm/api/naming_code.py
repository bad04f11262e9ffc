"""The classes that a user names again, so that a stored config may run them."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from dfm.errors import InputError
from dfm.methods.spec import STAGES, MethodSpec
from dfm.methods.users.code import Code, Named, code_of, is_users, refer_to

if TYPE_CHECKING:
    from dfm.store.schema import ConfigSpec


def as_list(value: Any) -> list[Any]:
    is_several = isinstance(value, Iterable) and not isinstance(value, str | type)
    return list(value) if is_several else [value]


def named_code(
    solvers: Iterable[Named], settings: Mapping[str, Any] | None, configs: Iterable["ConfigSpec"]
) -> Code:
    """Each stage that `settings` names must be one of some config's."""
    methods = [MethodSpec(**config.method) for config in configs if config.method]
    named = list(solvers)
    for key, values in (settings or {}).items():
        if key not in STAGES:
            raise InputError(
                f"a store's config fixes its settings, so leave out {key!r}; "
                f"only your own {', '.join(STAGES[:-1])} or {STAGES[-1]} is named again"
            )
        for each in as_list(values):
            name = refer_to(each).name
            if not any(method.parts[key].name == name for method in methods):
                raise InputError(
                    f"a store's config fixes its stages, and none here has the {key} {name}"
                )
            named.append(each)
    return code_of(refer_to(each) for each in named if is_users(each))
