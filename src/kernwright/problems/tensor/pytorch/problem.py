"""How a traced PyTorch call differs from other definitions."""

import filecmp
import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from kernwright.core.candidate import Candidate
from kernwright.core.device import Device
from kernwright.core.files import replacing
from kernwright.core.problem import Arrays, HardInput, InputChange
from kernwright.core.verdict import Verdict
from kernwright.problems.tensor.case import WorkloadCase
from kernwright.problems.tensor.comparators import comparator_for
from kernwright.problems.tensor.hard_inputs import SAMPLE, InputChanges, general_changes, zero_rows
from kernwright.problems.tensor.problem import TensorProblem
from kernwright.problems.tensor.pytorch import tf32
from kernwright.trace.chunks import map_chunks
from kernwright.trace.format import PytorchCall
from kernwright.trace.layout import SNAPSHOTS
from kernwright.trace.snapshots import OWNER_ONLY

INPUT = "input"
WIDENING = 8
"""Takes values in [0, 1) past the bends of activations such as ReLU6 and hard tanh."""


class PytorchProblem(TensorProblem):
    @property
    def call(self) -> PytorchCall:
        assert self.definition.kernwright.call
        return self.definition.kernwright.call

    def _input_changes(self) -> InputChanges:
        """On `torch.rand`'s values a ReLU does nothing, so winners meet both signs as well."""
        arguments, parameters = self._floats("argument"), self._floats("parameter")
        signed = partial(_give_signs, arguments, WIDENING)
        hard = [HardInput("values of both signs", signed)] if arguments else []
        if parameters:
            hard.append(HardInput("weights of both signs", partial(_give_signs, parameters, 1)))
        state = self.definition.inputs.keys() - arguments
        for each in general_changes(self.definition, state).hard:
            needs_signs = each.name != zero_rows(()).name  # The others skip inputs of one sign.
            change = partial(_in_turn, signed, each.change) if needs_signs else each.change
            hard.append(HardInput(each.name, change))
        return InputChanges(hard)

    def _floats(self, role: str) -> list[str]:
        return [
            name
            for name, spec in self.definition.inputs.items()
            if spec.is_float and spec.shape is not None and self.call.sources[name][0] == role
        ]

    def _open_cases(self, stand_ins: bool) -> list[WorkloadCase]:
        cases = super()._open_cases(stand_ins)
        coarser = comparator_for(self.definition, tf32.tf32_acceptance(self.acceptance))
        for case in cases:
            case.baseline_comparators = {tf32.WITH_TF32: coarser}
        return cases

    def _uses_tf32(self, device: Device) -> bool:
        return device.kind == "cuda" and tf32.uses_tf32(self.definition)

    def baselines(self, device: Device) -> Sequence[Candidate]:
        """The exact forms stay, for a module that TF32 takes past even the coarser tolerance."""
        exact = super().baselines(device)
        return (
            [*tf32.with_tf32(self.definition, exact), *exact] if self._uses_tf32(device) else exact
        )

    def notes(self, device: Device) -> Sequence[str]:
        return [*self.call.notes, *[tf32.NOTE] * self._uses_tf32(device), *super().notes(device)]

    def publish(self, candidate: Candidate, verdict: Verdict) -> Sequence[str]:
        """The dataset is the run's own, and the run holds the winner."""
        return []

    def store(self, run: Path) -> str:
        """Copy the dataset into a run, or mend the copy there. Returns its path within the run."""
        files = {file: run / INPUT / file for file in self.dataset.files()}
        if (self.dataset.root / SNAPSHOTS).exists():
            (run / INPUT / SNAPSHOTS).mkdir(mode=OWNER_ONLY, parents=True, exist_ok=True)
        for file, copy in files.items():
            if not (copy.is_file() and filecmp.cmp(self.dataset.root / file, copy, shallow=False)):
                with replacing(copy) as new:
                    shutil.copyfile(self.dataset.root / file, new)
        return INPUT


def _in_turn(
    first: InputChange, second: InputChange, inputs: Arrays, rng: np.random.Generator
) -> None:
    first(inputs, rng)
    second(inputs, rng)


def _give_signs(
    names: Sequence[str], factor: int, inputs: Arrays, rng: np.random.Generator
) -> None:
    for name in names:
        flat = inputs[name].reshape(-1)
        if not (flat[:SAMPLE].astype(np.float32) < 0).any():
            map_chunks(partial(_flip, flat, factor, int(rng.integers(1 << 62))), flat.size)


def _flip(flat: np.ndarray, factor: int, seed: int, piece: slice) -> None:
    """Exactly half, rounded up, so that a lone value changes too."""
    signs = np.resize(np.array([-factor, factor], flat.dtype), piece.stop - piece.start)
    flat[piece] *= np.random.default_rng([seed, piece.start]).permutation(signs)
