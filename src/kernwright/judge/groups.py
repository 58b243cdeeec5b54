"""Untimed checks of several kernels in one process.

A GPU's driver makes contexts one at a time, and that takes longer than a small kernel's check.
A group can only pass its members. Whoever it does not pass is checked in a process of its own.
"""

import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from kernwright.core.verdict import KernelFailure, Status

T = TypeVar("T")

QUIET_S = 0.4
"""A group that is not full starts once nobody has joined it for this long."""
GROUP_TIMEOUT_S = 10
"""For each member, so that one that hangs does not hold the others up for long."""
SUSPECT_TRIES = 3
"""Its neighbours may be to blame. With one try, a fault that comes and goes would often pass."""


class FailedInGroup(KernelFailure):
    """The group's process failed on this kernel, which must now pass `SUSPECT_TRIES` times."""

    def __init__(self) -> None:
        super().__init__(Status.INFRASTRUCTURE_ERROR, "It failed beside other kernels.")


class GroupFailure(Exception):
    """The process failed on the member at `culprit`, or with None on one that is not known."""

    def __init__(self, culprit: int | None) -> None:
        self.culprit = culprit


@dataclass
class _CheckGroup(Generic[T]):
    size: int
    members: list[T] = field(default_factory=list)
    passed: Future[list[bool | None]] = field(default_factory=Future)


class Groups(Generic[T]):
    """Gathers the threads that ask for the same check."""

    def __init__(self) -> None:
        self._joined = threading.Condition()
        self._forming: dict[Hashable, _CheckGroup[T]] = {}

    def passes(
        self,
        key: Hashable,
        member: T,
        check: Callable[[Sequence[T]], None],
        size: int,
        slot: AbstractContextManager[object] | None = None,
    ) -> bool:
        """`check` raises GroupFailure, and a group grows while it waits for `slot`.

        For the member on which it failed, this raises FailedInGroup.
        """
        with self._joined:
            group = self._forming.setdefault(key, _CheckGroup(size))
            place = len(group.members)
            group.members.append(member)
            if len(group.members) >= group.size:
                del self._forming[key]
            self._joined.notify_all()
        if place == 0:
            try:
                with slot or nullcontext():
                    self._gather(key, group)
                    group.passed.set_result(_outcomes(group.members, check))
            except BaseException as error:
                group.passed.set_exception(error)
        if (passed := group.passed.result()[place]) is False:
            raise FailedInGroup
        return bool(passed)

    def _gather(self, key: Hashable, group: _CheckGroup[T]) -> None:
        def has_grown() -> bool:
            return len(group.members) > count

        with self._joined:
            while self._forming.get(key) is group:
                count = len(group.members)
                if not self._joined.wait_for(has_grown, QUIET_S):
                    del self._forming[key]


def _outcomes(members: list[T], check: Callable[[Sequence[T]], None]) -> list[bool | None]:
    """None where the group says nothing. After a failure, the others all start again."""
    outcomes: dict[int, bool] = {}
    left = list(range(len(members)))
    while len(left) > 1:
        try:
            check([members[place] for place in left])
        except GroupFailure as failure:
            if failure.culprit is None:
                break
            outcomes[left.pop(failure.culprit)] = False
        else:
            outcomes |= dict.fromkeys(left, True)
            break
    return [outcomes.get(place) for place in range(len(members))]
