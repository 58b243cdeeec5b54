"""What a tensor family provides, and what the families together make of a definition.

Shapes, types and order decide which operator a definition could be. Where they leave a choice, the
reference's syntax tree narrows it down. The reference is never run here.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from kernwright.core.candidate import Template
from kernwright.core.device import Device
from kernwright.problems.tensor.draw import Generator
from kernwright.problems.tensor.hard_inputs import InputChanges, general_changes
from kernwright.problems.tensor.signature import Match, Signature
from kernwright.problems.tensor.starters import Starter
from kernwright.trace.format import Definition

MOST_READINGS = 8


@dataclass(frozen=True)
class TensorFamily:
    """A family's `op.py` holds one, as `FAMILY`."""

    matches: Callable[[Signature], Iterable[Match]]
    """Each way to read a signature as one of the family's operators, likeliest first."""
    templates: Callable[[Match, Device], Iterable[Template]]
    """Best first. There are none for sizes and types that its kernels cannot take."""
    starters: Callable[[], Iterable[Starter]]
    generators: Callable[[Match], Mapping[str, Generator]] = lambda match: {}
    """By role, for the inputs that standard normal values would break."""
    named_generators: Callable[[Definition], Mapping[str, Generator]] = lambda definition: {}
    """The same by input name, for definitions that follow a convention and need not match."""
    input_changes: Callable[[Match], InputChanges] = lambda match: InputChanges()
    """Its hard inputs, and how its integer inputs vary. With none, it gets the general ones."""
    named_input_changes: Callable[[Definition], InputChanges] = lambda definition: InputChanges()
    takes_tables: bool = False
    """Whether it sees definitions that have an integer matrix among their inputs."""


@dataclass(frozen=True)
class TensorFamilies:
    members: Sequence[TensorFamily]

    def readings(self, definition: Definition) -> list[tuple[TensorFamily, Match]]:
        """Likeliest first. A wrong one computes something else, and the judge refuses it."""
        signature = Signature(definition)
        if not signature.understood or not signature.floats:
            return []
        families = (f for f in self.members if f.takes_tables or not signature.tables)
        return [(family, match) for family in families for match in family.matches(signature)]

    def matches(self, definition: Definition) -> list[Match]:
        return [match for _, match in self.readings(definition)]

    def templates(self, definition: Definition, device: Device) -> list[Template]:
        templates = []
        for number, (family, match) in enumerate(self.readings(definition)[:MOST_READINGS]):
            for template in family.templates(match, device):
                name = template.candidate.name + (f"_{number + 1}" if number else "")
                renamed = template.candidate.renamed(name)
                templates.append(template.model_copy(update={"candidate": renamed}))
        return templates

    def generators(self, definition: Definition) -> dict[str, Generator]:
        """By input name. Inputs that may take the format's random values are left out."""
        found: dict[str, Generator] = {}
        for family in self.members:
            found |= family.named_generators(definition)
        for family, match in self.readings(definition)[:1]:
            by_role = family.generators(match)
            found |= {match.roles[r].name: by_role[r] for r in match.roles.keys() & by_role}
        return {name: found[name] for name in definition.inputs if name in found}

    def input_changes(self, definition: Definition) -> InputChanges:
        found = InputChanges()
        for family, match in self.readings(definition)[:1]:
            found = family.input_changes(match)
        if not found.hard:
            found = sum((family.named_input_changes(definition) for family in self.members), found)
        if not found.hard:
            found += general_changes(definition, self.generators(definition))
        return found

    def starters(self) -> list[Starter]:
        return [starter for family in self.members for starter in family.starters()]
