"""One definition of a dataset, as a problem for the judge and the search."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from pydantic import JsonValue

from kernwright.core.candidate import Candidate, Template
from kernwright.core.device import Device
from kernwright.core.errors import InputError, MachineError
from kernwright.core.memory import memory_limit_bytes
from kernwright.core.pages import text_pages
from kernwright.core.problem import Contract, HardInput, Slot
from kernwright.core.record import digest
from kernwright.core.verdict import Verdict
from kernwright.problems.tensor import results
from kernwright.problems.tensor.case import WorkloadCase
from kernwright.problems.tensor.comparators import comparator_for, optional_outputs
from kernwright.problems.tensor.family import TensorFamilies
from kernwright.problems.tensor.hard_inputs import InputChanges
from kernwright.problems.tensor.inputs import WorkloadInputs
from kernwright.problems.tensor.memory import require_room
from kernwright.problems.tensor.reference_baselines import with_reference
from kernwright.problems.tensor.sampling import is_sampling
from kernwright.problems.tensor.variants import VariantCache
from kernwright.trace import table
from kernwright.trace.acceptance import spread_by_size
from kernwright.trace.dataset import Dataset
from kernwright.trace.dependencies import version_notes
from kernwright.trace.format import Solution, Trace, Workload
from kernwright.trace.pinning import BASELINE_AUTHOR
from kernwright.trace.solutions import candidate_of, has_loop, reference_of
from kernwright.trace.writer import DatasetWriter

VARIANTS = 3
FRESH_INPUT_BYTES = 2 << 20
"""Up to here, drawing inputs and running a vectorised reference for every call is affordable."""
SANITIZER_BYTES = 32 << 20
HARD_INPUT_BYTES = 8 << 20
MAX_CACHED_BYTES = 4 << 30
UUID_DIGITS = 32
LISTED_WORKLOADS = 24
_PAGES = text_pages(Path(__file__).parent)


class TensorProblem:
    def __init__(
        self,
        dataset: Dataset,
        name: str,
        families: TensorFamilies,
        *,
        stand_in_inputs: bool = False,
        compatibility: bool = False,
    ) -> None:
        self.dataset = dataset
        self.name = name
        self._families = families
        self.definition = dataset.definition(name)
        self.acceptance = dataset.acceptance(name)
        self.compatibility = compatibility
        self.comparator = comparator_for(self.definition, self.acceptance, compatibility)
        self._changes = self._input_changes()
        self._cases = self._open_cases(stand_in_inputs)
        _share_out(self._changes.hard, self._cases)
        self._dev_cases = self._choose_dev_cases()
        for baseline in self.acceptance.baselines:
            self._pinned(baseline.solution, baseline.sha256)

    def _input_changes(self) -> InputChanges:
        return self._families.input_changes(self.definition)

    def _open_cases(self, stand_ins: bool) -> list[WorkloadCase]:
        workloads = self.dataset.workloads(self.name)
        if not workloads:
            raise InputError(
                f"{self.name} has no workloads, so there is nothing to run it on. "
                "`kernwright dataset workloads DIR` generates some."
            )
        if len({workload.uuid for workload in workloads}) < len(workloads):
            raise InputError(f"Workloads of {self.name} share a UUID: run `dataset validate`.")
        generators = self._families.generators(self.definition)
        slow_reference = has_loop(self.definition.reference)
        prefixes = Counter(workload.uuid[:8] for workload in workloads)
        cache = VariantCache(min(MAX_CACHED_BYTES, memory_limit_bytes() // 8))
        cases = []
        for workload in workloads:
            boundary = self.dataset.boundary
            inputs = WorkloadInputs(
                boundary, self.definition, workload, generators, stand_ins, self._changes.timed
            )
            name = _case_name(workload, abbreviate=prefixes[workload.uuid[:8]] == 1)
            variants = self.acceptance.timing.variants
            case = WorkloadCase(name, inputs, self.comparator, variants, cache)
            # A stored tensor has only as many variants as its rows have rotations.
            limited = slow_reference or inputs.stored or case.size_bytes > FRESH_INPUT_BYTES
            case.variants = case.variants or (VARIANTS if limited else None)
            cases.append(case)
        by_size = sorted(cases, key=lambda case: case.size_bytes)
        small = [case for case in by_size if case.size_bytes <= SANITIZER_BYTES] or by_size[:1]
        for case in by_size[len(small) :]:
            case.smaller = small[-1]
        return cases

    def _choose_dev_cases(self) -> list[WorkloadCase]:
        if wanted := self.acceptance.dev_workloads:
            by_uuid = {case.workload.uuid: case for case in self._cases}
            if unknown := [uuid for uuid in wanted if uuid not in by_uuid]:
                raise InputError(
                    f"The acceptance config of {self.name} names the dev workload {unknown[0]}, "
                    "which the dataset lacks."
                )
            return [by_uuid[uuid] for uuid in dict.fromkeys(wanted)]
        met = [case for case in self._cases if not case.workload.is_derived] or self._cases
        return spread_by_size(met, lambda case: case.size_bytes)

    @cached_property
    def contract(self) -> Contract:
        definition, optional = self.definition, optional_outputs(self.definition)
        return Contract(
            name=definition.op_type,
            inputs=tuple(
                Slot(
                    name=name,
                    dtype=spec.dtype,
                    scalar=spec.shape is None,
                    in_place=name in definition.in_place,
                )
                for name, spec in definition.inputs.items()
            ),
            outputs=tuple(
                Slot(name=name, dtype=spec.dtype, optional=name in optional)
                for name, spec in definition.outputs.items()
            ),
            timer="span",
            arrays="torch",
            warmups=self.acceptance.timing.warmups,
            samples=self.acceptance.timing.samples,
        )

    @property
    def reference(self) -> Candidate | None:
        """A sampler's answers are random, so no reference can give them."""
        return None if is_sampling(self.definition) else reference_of(self.definition)

    @property
    def fingerprint(self) -> str:
        workloads = [case.workload.to_data() for case in self._cases]
        contract = self.definition.to_data()
        checked = [contract[field] for field in ("axes", "inputs", "outputs", "reference")]
        return digest(checked, self.definition.in_place, workloads)

    def cases(self, *, acceptance: bool) -> Sequence[WorkloadCase]:
        return self._cases if acceptance else self._dev_cases

    def features(self) -> Mapping[str, JsonValue]:
        features: dict[str, JsonValue] = {
            "op_type": self.definition.op_type,
            "workloads": len(self._cases),
            "dev_workloads": len(self._dev_cases),
            **self.definition.constants,
        }
        for axis in self.definition.variables:
            if sizes := [c.workload.axes[axis] for c in self._cases if axis in c.workload.axes]:
                features |= {f"{axis}_min": min(sizes), f"{axis}_max": max(sizes)}
        return features

    def _pinned(self, name: str, sha256: str | None) -> Solution:
        solution = self.dataset.solutions(self.name).get(name)
        if solution is None or sha256 not in (None, solution.sha256):
            fault = "is missing or unreadable" if solution is None else "has changed since"
            raise InputError(
                f"The acceptance config of {self.name} pins the baseline {name}, which {fault}. "
                "Restore the solution, or change the config."
            )
        return solution

    def baseline_solutions(self, device: Device) -> list[Solution]:
        """The pinned ones. Without any, those by the author `baseline`, as in FlashInfer-Bench."""
        if pins := self.acceptance.baselines:
            here = [pin for pin in pins if pin.device in (None, device.kind)]
            return [self._pinned(pin.solution, pin.sha256) for pin in here]
        return [
            solution
            for solution in self.dataset.solutions(self.name).values()
            if solution.author == BASELINE_AUTHOR
            and (device.kind == "cuda" or "cpu" in map(str.lower, solution.spec.target_hardware))
        ]

    def refuse_too_large(self, device: Device) -> None:
        try:
            for case in self._cases:
                require_room(f"The workload {case.name}", case.tensor_bytes, device)
        except MachineError as error:  # The dataset's other definitions may still fit.
            raise InputError(f"{error} `kernwright dataset curate --keep` drops it.") from None

    def baselines(self, device: Device) -> Sequence[Candidate]:
        self.refuse_too_large(device)
        pins = [candidate_of(solution) for solution in self.baseline_solutions(device)]
        return with_reference(self.definition, pins)

    def notes(self, device: Device) -> Sequence[str]:
        baselines = self.baseline_solutions(device)
        notes = [note for baseline in baselines for note in version_notes(baseline)]
        if not baselines:
            notes.append(
                f"No baseline is pinned for {device.kind}, so the speedup is against the "
                "definition's reference, as it is or under torch.compile."
            )
        if generated := sum(bool(case.inputs.stand_ins) for case in self._cases):
            notes.append(
                f"{generated} of {len(self._cases)} workloads ran on generated stand-in inputs, "
                "because their stored tensors are missing."
            )
        if unvaried := sorted({name for case in self._cases for name in case.inputs.unvaried()}):
            notes.append(
                f"Every timed call had the stored values of {', '.join(unvaried)}, because no "
                "others are known to be valid and as much work. A kernel may be fitted to them."
            )
        if not self._changes.hard:
            notes.append("No hard inputs are known for this definition, so only its workloads ran.")
        if self.compatibility:
            notes.append(
                "Accepted by FlashInfer-Bench's rule, whose absolute tolerance does not scale "
                "with the data: it admits zeros for small outputs."
            )
        return notes

    def templates(self, device: Device) -> Sequence[Template]:
        return self._families.templates(self.definition, device)

    def starter(self, device: Device) -> Candidate:
        return reference_of(self.definition).model_copy(
            update={"name": "starter", "origin": "user"}
        )

    def task(self, device: Device) -> str:
        cases = sorted(self._cases, key=lambda case: case.size_bytes)
        dev = self._dev_cases
        step = -(-len(cases) // LISTED_WORKLOADS)
        shown = [c for i, c in enumerate(cases) if i % step == 0 or c is cases[-1] or c in dev]
        return _PAGES.get_template("task.md.j2").render(
            definition=self.definition,
            device=device,
            rules=self.comparator.describe(),
            hard_inputs=[hard.name for hard in self._changes.hard],
            cases=shown,
            dev=dev,
            count=len(cases),
            baselines=[baseline.name for baseline in self.baselines(device)],
            notes=self.notes(device),
        )

    def combine(
        self, passed: Sequence[tuple[Candidate, Verdict]], baseline: Candidate | None
    ) -> Candidate | None:
        """A table of kernels by shape, if that would beat the best single kernel."""
        axes = {case.name: case.workload.axes for case in self._cases}
        return table.combine(self.definition, axes, passed, baseline)

    def traces(
        self, solution: Solution, verdict: Verdict, device: Device, only: WorkloadCase | None = None
    ) -> list[Trace]:
        cases = [only] if only else self._cases
        return results.traces_of(solution, verdict, device, cases, not only, self.compatibility)

    def publish(self, candidate: Candidate, verdict: Verdict) -> Sequence[str]:
        """Add a search's winner to the dataset, as an ordinary solution with its traces."""
        if not (verdict.passed and verdict.latency_us and verdict.environment):
            return ["The winner was not timed, so it is not added to the dataset."]
        writer, device = DatasetWriter(self.dataset.root), verdict.environment.device
        solution = results.winning_solution(self.definition, candidate, device)
        path = writer.add_solution(self.definition, solution)
        traces = self.traces(solution, verdict, device)
        writer.add_traces(self.definition, results.AUTHOR, traces)
        rows = results.winners(Dataset(self.dataset.root), self.name, device.name)
        faster = sum(row.solution is not None for row in rows)
        return [
            f"Added {path} and {len(traces)} traces to the dataset. "
            f"A kernel beats the baseline on {faster} of {len(traces)} workloads."
        ]


def _share_out(hard_inputs: Sequence[HardInput], cases: Sequence[WorkloadCase]) -> None:
    """Three small workloads meet every hard input, and the largest ones meet one each.

    They keep the workloads' shapes, on which a kernel may rely and by which it may choose a path.
    """
    by_size = sorted(cases, key=lambda case: case.size_bytes)
    small = [case for case in by_size if case.size_bytes <= HARD_INPUT_BYTES] or by_size[:1]
    # A sampler meets each of them in many calls, and in the fewest where it has the most rows.
    for case in small[-1:] if small[0].draws else (small[0], small[len(small) // 2], small[-1]):
        case.hard_inputs = hard_inputs
    for case, hard in zip(reversed(by_size[len(small) :]), hard_inputs, strict=False):
        case.hard_inputs = [hard]


def _case_name(workload: Workload, abbreviate: bool) -> str:
    axes = " ".join(f"{name}={size}" for name, size in workload.axes.items())
    is_long = len(workload.uuid) >= UUID_DIGITS
    return f"{axes} ({workload.uuid[:8] if abbreviate and is_long else workload.uuid})".strip()
