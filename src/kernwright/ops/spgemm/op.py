"""The SpGEMM problem: C = A·B. With no right-hand matrix, B is A, or Aᵀ if A is not square."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from pydantic import JsonValue

from kernwright.core.candidate import Candidate, Template
from kernwright.core.device import Device, DeviceKind
from kernwright.core.problem import Contract
from kernwright.matrix_files.values import VALUE_TYPES
from kernwright.ops.spgemm import cpu_templates, cuda_templates
from kernwright.ops.spgemm.baselines import baselines
from kernwright.ops.spgemm.case import SpgemmCase
from kernwright.problems.sparse.contracts import SlotStage, csr_slots, sparse_contract
from kernwright.problems.sparse.features import (
    ProductFeatures,
    product_features,
    right_factor,
)
from kernwright.problems.sparse.problem import SparseProblem
from kernwright.problems.sparse.task import render_task, row_classes


class SpgemmProblem(SparseProblem):
    folder = Path(__file__).parent

    @cached_property
    def case(self) -> SpgemmCase:
        b = right_factor(self.a, self.rhs)
        return SpgemmCase(self.name, self.a, b, reuse_pattern=self.spec.reuse_pattern)

    @cached_property
    def profile(self) -> ProductFeatures:
        return product_features(self.a, self.case.b, self.case.rows)

    @property
    def starter_name(self) -> str:
        return "spgemm_reuse" if self.spec.reuse_pattern else "spgemm"

    @cached_property
    def contract(self) -> Contract:
        dtype, reuse = self.spec.dtype, self.spec.reuse_pattern
        pattern: SlotStage = "setup" if reuse else "call"
        a, b, c = (csr_slots(name, VALUE_TYPES[dtype], pattern, "call") for name in "abc")
        return sparse_contract(self.starter_name, dtype, (*a, *b), c, "span" if reuse else "wall")

    @property
    def same_inputs(self) -> Mapping[str, str]:
        """A is the one whose rows the judge rotates, so B stands for both."""
        if self.spec.reuse_pattern or self.rhs is not None or self.a.rows != self.a.cols:
            return {}
        return {f"a_{part}": f"b_{part}" for part in ("offsets", "columns", "values")}

    def features(self) -> Mapping[str, JsonValue]:
        return self.profile.model_dump(mode="json")

    def baselines_on(self, device: Device) -> Sequence[Candidate]:
        return baselines(device, reuse_pattern=self.spec.reuse_pattern)

    def templates_on(self, device: Device) -> Sequence[Template]:
        templates = (cuda_templates if device.kind == "cuda" else cpu_templates).templates
        return list(templates(self.profile, device, self.spec.dtype, self.spec.reuse_pattern))

    def general_method(self, device: Device) -> Candidate | None:
        if self.spec.reuse_pattern:
            return None
        return general_candidate(device.kind, self.case.products)

    def task(self, device: Device) -> str:
        page = "task_reuse.md.j2" if self.spec.reuse_pattern else "task.md.j2"
        return render_task(self, device, page, f=self.profile, classes=row_classes(*self.case.rows))


def general_candidate(kind: DeviceKind, products: float) -> Candidate:
    """One shot, for matrices of which nothing is known but a guess at their products."""
    if kind == "cuda":
        return cuda_templates.general_candidate(products)
    return cpu_templates.general_candidate(products)


PROBLEM = SpgemmProblem
