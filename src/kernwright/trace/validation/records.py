"""Checks of the records, and of the names by which they refer to each other."""

from collections.abc import Callable, Iterable
from typing import Any

from kernwright.trace import layout
from kernwright.trace.acceptance import Acceptance
from kernwright.trace.dataset import Dataset, Located
from kernwright.trace.format import Definition, ScalarInput, Trace
from kernwright.trace.validation.findings import FindingCollector
from kernwright.trace.validation.foreign import note_foreign_fields
from kernwright.trace.validation.signatures import SignatureIssue, reference_issue, solution_issue


class RecordChecks:
    def __init__(self, dataset: Dataset, findings: FindingCollector) -> None:
        self._dataset = dataset
        self._findings = findings
        unique = self._unique
        self._definitions = unique(dataset.all_definitions, "definition", "name")
        self._solutions = unique(dataset.all_solutions, "solution", "name")
        self._captures = unique(dataset.all_captures, "capture", "uuid")
        self._workloads = unique(dataset.all_workloads, "workload", "uuid", lambda t: t.workload)
        unique(dataset.all_acceptances, "acceptance config for", "definition")
        # A record that cannot be read is reported once, and not again by all that name it.
        self._unreadable = {name for f in dataset.faults for name in (f.name, f.stem) if name}

    def _unique(
        self,
        records: Iterable[Located[Any]],
        what: str,
        key: str,
        part: Callable[[Any], Any] = lambda record: record,
    ) -> dict[str, Any]:
        first: dict[str, Located[Any]] = {}
        for found in records:
            name = getattr(part(found.record), key)
            if (earlier := first.setdefault(name, found)) is not found:
                message = f"The {what} {name} is also at {earlier.file}:{earlier.line}."
                self._findings.error("duplicate", found, message, key)
            if not isinstance(found.record, Acceptance):
                note_foreign_fields(found, self._findings)
        return {name: found.record for name, found in first.items()}

    def _unresolved(self, found: Located[Any], what: str, name: str, *keys: str) -> None:
        if name not in self._unreadable:
            self._findings.error("unresolved", found, f"There is no {what} {name}.", *keys)

    def _definition_of(self, found: Located[Any]) -> Definition | None:
        definition: Definition | None = self._definitions.get(found.record.definition)
        if definition is None:
            self._unresolved(found, "definition", found.record.definition, "definition")
        return definition

    def _signature(
        self, found: Located[Any], what: str, issue: SignatureIssue | None, key: str
    ) -> None:
        if issue:
            report = self._findings.error if issue.is_certain else self._findings.unchecked
            report("signature", found, f"{what}: {issue.message}.", key)

    def check_definitions(self) -> None:
        for found in self._dataset.all_definitions:
            definition = found.record
            self._signature(found, "The reference", reference_issue(definition), "reference")
            if definition.positional_reference != definition.reference:
                message = (
                    "The reference names the inputs in another order. It gets them by name here, "
                    "but other tools pass them by position."
                )
                self._findings.warning("inputs", found, message, "reference")
            used = {axis for spec in definition.inputs.values() for axis in spec.shape or ()}
            for axis in set(definition.variables) - used:
                message = (
                    f"The variable axis {axis} is in no input, so a call cannot tell its size."
                )
                self._findings.warning("axes", found, message, "axes", axis)
            usual = f"{layout.DEFINITIONS}/{layout.place(definition.op_type, definition.name)}.json"
            if found.file != usual:
                self._findings.warning("layout", found, f"Other tools expect it at {usual}.")
            if definition.name not in self._dataset.workloads_by_definition:
                self._findings.warning(
                    "no_workloads", found, f"{definition.name} has no workloads."
                )

    def check_workloads(self) -> list[tuple[Located[Trace], Definition]]:
        """Returns the workloads whose definitions and axes are known, for the further checks."""
        shaped = []
        for found in self._dataset.all_workloads:
            trace = found.record
            if trace.solution is not None or trace.evaluation is not None:
                self._findings.error("schema", found, "A result belongs under traces/.")
            self._check_provenance(found)
            if definition := self._definition_of(found):
                self._check_inputs(found, definition)
                if self._check_axes(found, definition):
                    shaped.append((found, definition))
        return shaped

    def _check_provenance(self, found: Located[Trace]) -> None:
        workload = found.record.workload
        capture = workload.kernwright.capture if workload.kernwright else None
        if capture is None:
            if own := [name for name, item in workload.stored_tensors if item.kernwright]:
                message = f"No capture is named as the source of {', '.join(own)}."
                self._findings.error("provenance", found, message)
        elif capture not in self._captures and capture not in self._unreadable:
            message = f"There is no capture {capture} to say where the tensors come from."
            self._findings.error("provenance", found, message)

    def _check_axes(self, found: Located[Trace], definition: Definition) -> bool:
        axes = found.record.workload.axes
        missing = [name for name in definition.variables if name not in axes]
        for name in missing:
            self._findings.error("axes", found, f"The variable axis {name} has no size.")
        for name, size in axes.items():
            axis = definition.axes.get(name)
            if axis is None:
                self._findings.error("axes", found, f"{definition.name} has no axis {name}.")
            elif axis.type == "const":
                report = self._findings.warning if size == axis.value else self._findings.error
                report("axes", found, f"{name} is the constant {axis.value}, and given as {size}.")
            elif size == 0:
                self._findings.warning("axes", found, f"{name} is 0, which other tools refuse.")
        return not missing

    def _check_inputs(self, found: Located[Trace], definition: Definition) -> None:
        workload = found.record.workload
        error, warning = self._findings.error, self._findings.warning
        for name in workload.inputs.keys() - definition.inputs.keys():
            error("inputs", found, f"{definition.name} has no input {name}.")
        for name in workload.kernwright.outputs if workload.kernwright else ():
            if name not in definition.outputs and name not in definition.in_place:
                error("inputs", found, f"{definition.name} has no output {name}.")
        for name, spec in definition.inputs.items():
            item = workload.inputs.get(name)
            if item is None:
                warning("inputs", found, f"The input {name} is left out, and so is random.")
            elif type(item) is not ScalarInput:
                if spec.shape is None:
                    warning("inputs", found, f"{name} is a scalar, but is given as {item.type}.")
            elif spec.shape is not None:
                error("inputs", found, f"{name} is a tensor, but is given as a scalar.")
            elif not spec.is_float and not float(item.value).is_integer():
                error("dtype", found, f"{name} is {spec.dtype}, but is given as {item.value}.")

    def check_solutions(self) -> None:
        for found in self._dataset.all_solutions:
            if definition := self._definition_of(found):
                issue = solution_issue(found.record, definition)
                self._signature(found, f"The solution {found.record.name}", issue, "entry_point")

    def check_configs(self) -> None:
        for found in self._dataset.all_acceptances:
            if definition := self._definition_of(found):
                self._check_config(found, definition)

    def _check_config(self, found: Located[Acceptance], definition: Definition) -> None:
        config = found.record
        for uuid in config.dev_workloads:
            trace = self._workloads.get(uuid)
            if trace is None or trace.definition != definition.name:
                self._unresolved(found, f"{definition.name} workload", uuid, uuid)
        for pin in config.baselines:
            solution = self._solutions.get(pin.solution)
            if solution is None or solution.definition != definition.name:
                self._unresolved(found, f"{definition.name} solution", pin.solution, pin.solution)
            elif pin.sha256 and pin.sha256 != solution.sha256:
                message = f"{pin.solution} has changed since it was pinned, to {solution.sha256}."
                self._findings.error("hash", found, message, pin.sha256)
        for name in config.output_tolerance.keys() - {*definition.outputs, *definition.in_place}:
            message = f"{definition.name} has no output {name}."
            self._findings.error("unresolved", found, message, "output_tolerance", name)

    def check_traces(self) -> int:
        count = 0
        for found in self._dataset.traces():
            count += 1
            trace = found.record
            note_foreign_fields(found, self._findings)
            if trace.solution is None or trace.evaluation is None:
                self._findings.error("schema", found, "A trace needs a solution and an evaluation.")
            if not self._definition_of(found):
                continue
            solution = self._solutions.get(trace.solution or "")
            if trace.solution and (solution is None or solution.definition != trace.definition):
                self._unresolved(found, f"{trace.definition} solution", trace.solution)
            uuid = trace.workload.uuid
            listed = self._workloads.get(uuid)
            if listed is None or listed.definition != trace.definition:
                self._unresolved(found, f"{trace.definition} workload", uuid)
            elif listed.workload.axes != trace.workload.axes:
                self._findings.error("axes", found, f"The workload {uuid} has other axes.")
        return count
