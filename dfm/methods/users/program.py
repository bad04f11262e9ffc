"""A user's class as one stage of one method, and where its calls are run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from dfm.errors import Fault, InputError, StageFaultError
from dfm.methods.spec import StageSpec, UserSpec
from dfm.methods.users import calls, user_state
from dfm.methods.users.code import CodeReference
from dfm.named_arrays import Arrays, digest_of

MATCHER = "the matcher"
YOUR = "your"

Function = Callable[..., Any]  # one of `calls`
Calls = Sequence[Sequence[Any]]  # its arguments, but for the user's object


def is_fault_of_code(failure: str) -> bool:
    """Of the stored reason why an image failed."""
    return failure.startswith((f"{MATCHER} ", f"{YOUR} "))


@dataclass(frozen=True, eq=False)
class Instance:
    """All that makes one object of a user's class, in whichever process."""

    who: str
    reference: CodeReference
    spec: StageSpec
    state: Arrays

    @cached_property
    def identity(self) -> str:
        return f"{self.who} {self.spec.model_dump_json()} {digest_of(self.state)}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Instance) and self.identity == other.identity

    def __hash__(self) -> int:
        return hash(self.identity)

    @cached_property
    def made(self) -> Any:
        assert self.spec.user is not None
        user = self.reference.load()
        if self.reference.declared not in ("", user.declared):
            raise InputError(
                f"{user.name} was edited after it was imported: reload it, or restart Python"
            )
        made = user.kind(**self.spec.user.arguments)
        if self.state:
            made.state = user_state.as_returned(self.state)
        return made

    def call(self, function: Function, arguments: Sequence[Any]) -> Any:
        """The result, or a Fault if it breaks the contract."""
        try:
            return function(self.made, *arguments)
        except calls.ContractError as error:
            return Fault(self.who, str(error), breaks_contract=True)


Runner = Callable[[Instance, Function, Calls], list[Any]]  # an answer or a Fault for each call


def run_here(instance: Instance, function: Function, each: Calls) -> list[Any]:
    """In this process, so that what the code raises reaches the caller."""
    return [instance.call(function, arguments) for arguments in each]


class Program:
    def __init__(
        self, stage: str, spec: StageSpec, reference: CodeReference | None, runner: Runner
    ) -> None:
        """Without a `reference`, any call is refused: a store never makes dfm import code."""
        assert spec.user is not None
        self.name, self._stage, self._spec = spec.name, stage, spec
        self.traits: UserSpec = spec.user
        self.who = MATCHER if spec.user.is_matcher else f"{YOUR} {stage} {spec.name}"
        self._reference, self._runner = reference, runner
        self._instances: dict[str, Instance] = {}

    def call_each(self, function: Function, each: Calls, state: Arrays) -> list[Any]:
        """`state` is the stage's. The user's object gets the part that its own `fit` gave."""
        if self._reference is None:
            raise InputError(f"this needs the code of {self.name}, which was not named")
        prefix = f"{self._stage}_"
        own = {n.removeprefix(prefix): a for n, a in state.items() if n.startswith(prefix)}
        key = " ".join(f"{name} {id(values)}" for name, values in own.items())
        if key not in self._instances:
            self._instances[key] = Instance(self.who, self._reference, self._spec, own)
        return self._runner(self._instances[key], function, each)

    def call(self, function: Function, *arguments: Any, state: Arrays) -> Any:
        (answer,) = self.call_each(function, [arguments], state)
        if isinstance(answer, Fault):
            raise StageFaultError(answer)
        return answer

    def fit(self, samples: Callable[[], Sequence[Any]]) -> Arrays:
        if not self.traits.has_fit:
            return {}
        try:
            state = self.call(calls.fit, list(samples()), state={})
        except StageFaultError as error:
            raise error.fault.as_error("the fit failed") from None
        return {
            f"{self._stage}_{name}": values for name, values in user_state.as_stored(state).items()
        }

    def source_digests(self, state: Arrays) -> dict[str, str]:
        """Of the modules in which any edit counts as a change; none if there is a `version`."""
        if self.traits.has_version:
            return {}
        try:
            return dict(self.call(calls.source_digests, state=state))
        except StageFaultError as error:
            raise error.fault.as_error(f"{self.name} has stopped working") from None
