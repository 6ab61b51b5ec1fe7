"""A WGSL module on a device: its pipelines, and whether a launch and its arguments fit it."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kerndyno.backends.limits import require_within_limits
from kerndyno.backends.protocol import Binary, Call, DeviceInfo, Dispatch, Region
from kerndyno.backends.queued.device import PADDING_BYTES
from kerndyno.backends.signatures import mismatch
from kerndyno.backends.wgpu.adapters import refused_as
from kerndyno.backends.wgpu.bindings import Binding, Matched, Matcher, packed
from kerndyno.backends.wgpu.reflection import Layout, Reflection, Variable
from kerndyno.spec.errors import CompileError, InvalidLaunch, suggest


@dataclass(frozen=True)
class LinkedEntry:
    """The pipeline of one entry, and the layout of each group up to the last that it uses."""

    handle: Any
    layouts: list[Any]


class Shader:
    def __init__(self, device: Any, binary: Binary) -> None:
        parts = json.loads(binary.code)
        self._device, self._name, self._overrides = device, parts["name"], parts["overrides"]
        self._text: str = parts["text"]
        self._module = self._compile(self._text)
        self._source = Reflection(self._text)
        self._pipelines: dict[str, LinkedEntry] = {}
        self._matched: dict[Call, Matched] = {}
        entries = [call["entry"] for call in binary.calls]
        for entry in entries:
            if entry not in self._source.entries:
                known = suggest(entry, self._source.entries)
                raise CompileError(f"error: there is no @compute function {entry}. Set entry=. {known}")
        # wgpu knows an override that has an @id by that number alone.
        ids = {name: written for name in self._overrides if (written := self._source.overrides[name].id)}
        numbers = self._evaluate(list(ids.values()), {})
        self._keys = {name: str(numbers[written]) for name, written in ids.items()}
        for name in self._overrides:
            self._require_held(name)
        self._values = self._evaluate(self._source.expressions(entries), self._overrides)

    def inspect(self, dispatch: Dispatch, info: DeviceInfo) -> dict[str, float]:
        entry, launch = dispatch.call.entry, dispatch.launch
        matched = self._match(dispatch.call)
        used = self._source.used_by(entry)
        # WebGPU counts each variable as a multiple of 16 bytes.
        sizes = [self._layout(variable).size for variable in used if variable.space == "workgroup"]
        shared_bytes = sum(size + -size % 16 for size in sizes)
        block = (*(self._values[size] for size in self._source.entries[entry]), 1, 1)[:3]
        if launch.block != block:
            raise InvalidLaunch(f"The block {launch.block} differs from the @workgroup_size{block} of {entry}.")
        if launch.shared_bytes:
            raise InvalidLaunch("WGSL has no dynamic shared memory. Size a var<workgroup> by a parameter instead.")
        require_within_limits(launch, shared_bytes, info)
        if (stored := sum(variable.space == "storage" for variable in used)) > (most := info.limits["max_buffers"]):
            raise InvalidLaunch(f"{stored} buffers are past the limit max_buffers = {most}. Join some of them.")
        for binding, (position, *_) in matched.items():
            if binding.place[0] >= (most := self._device.limits["max-bind-groups"]):
                raise InvalidLaunch(f"{binding}, is past this device's limit of {most} groups.")
            slot, arg = (dispatch.call.slots or ())[position], dispatch.args[position]
            if isinstance(arg, Region) and arg.nbytes > (most := info.limits["max_buffer_bytes"]):
                raise InvalidLaunch(
                    f"The {arg.nbytes} bytes of {slot.name} are past the limit max_buffer_bytes = {most}. "
                    "Use a smaller case, or split the buffer."
                )
        self.pipeline(entry)
        return {"shared_bytes": shared_bytes}

    def pipeline(self, entry: str) -> LinkedEntry:
        if entry not in self._pipelines:
            used = self._bindings(entry)
            groups: list[list[Any]] = [[] for _ in range(1 + max((one.place[0] for one in used), default=0))]
            for one in used:
                space, (group, number) = one.variable.space, one.place
                kind = "uniform" if space == "uniform" else "storage" if one.variable.writable else "read-only-storage"
                groups[group].append({"binding": number, "visibility": "COMPUTE", "buffer": {"type": kind}})
            with refused_as(CompileError):
                layouts = [self._device.create_bind_group_layout(entries=entries) for entries in groups]
                layout = self._device.create_pipeline_layout(bind_group_layouts=layouts)
                self._pipelines[entry] = LinkedEntry(self._link(self._module, entry, layout, self._overrides), layouts)
        return self._pipelines[entry]

    def bind(self, dispatch: Dispatch) -> list[Any]:
        """A bind group for each group, empty where the entry uses none of it."""
        layouts = self.pipeline(dispatch.call.entry).layouts
        groups: list[list[Any]] = [[] for _ in layouts]
        with refused_as(InvalidLaunch):
            for binding, positions in self._match(dispatch.call).items():
                if isinstance(region := dispatch.args[positions[0]], Region):
                    size = _bound_bytes(region, binding.layout)
                    resource = {"buffer": region.memory, "offset": region.offset, "size": size}
                else:
                    data = packed([dispatch.args[position] for position in positions], binding.layout)
                    resource = {"buffer": self._device.create_buffer_with_data(data=data, usage="UNIFORM|STORAGE")}
                groups[binding.place[0]].append({"binding": binding.place[1], "resource": resource})
            create = self._device.create_bind_group
            return [create(layout=layout, entries=entries) for layout, entries in zip(layouts, groups, strict=True)]

    def _match(self, call: Call) -> Matched:
        if call not in self._matched:
            for variable in self._source.used_by(call.entry):
                if not variable.space:
                    raise mismatch(call, f"{variable.name} is a texture or a sampler, which no argument can be")
            variables = [one for one in self._source.variables.values() if "binding" in one.attributes]
            declared, known = set(map(self._place, variables)), {variable.name for variable in variables}
            self._matched[call] = Matcher(call, self._bindings(call.entry), declared, known).match()
        return self._matched[call]

    def _require_held(self, name: str) -> None:
        """wgpu silently truncates a value for an integer override, and takes any but 0 for true."""
        value, kind = self._overrides[name], self._source.overrides[name].type
        if value in (0, 1) or kind in ("f16", "f32", "f64") or (kind in ("i32", "u32") and value.is_integer()):
            return
        # The type may be inferred or an alias, so it is told by what becomes of 2.5.
        doubled = f"2 * f32({name})"
        held = self._evaluate([doubled], {**self._overrides, name: 2.5})[doubled] / 2
        if held == 1 or (held == 2 and not value.is_integer()):
            what, wanted = ("a bool", "True or False") if held == 1 else ("an integer", "a whole number")
            raise CompileError(
                f"error: the override {name} is {what}, so it cannot be {value:.15g}. Give {wanted}, or make it an f32."
            )

    def _bindings(self, entry: str) -> list[Binding]:
        used = (one for one in self._source.used_by(entry) if one.space in ("storage", "uniform"))
        return [Binding(one, self._place(one), self._layout(one), self._source.members(one.type)) for one in used]

    def _place(self, variable: Variable) -> tuple[int, int]:
        return self._values[variable.attributes["group"][0]], self._values[variable.attributes["binding"][0]]

    def _layout(self, variable: Variable) -> Layout:
        return self._source.layout(variable.type, self._values)

    def _compile(self, text: str) -> Any:
        try:
            with refused_as(CompileError):
                # wgpu-py takes a text that starts with #version for GLSL.
                return self._device.create_shader_module(code=f"{text}// @compute")
        except CompileError as error:
            log = re.sub(r"\A.*?Shader (?:'' parsing|validation) error: ?", "error: ", str(error), flags=re.DOTALL)
            log = re.sub(r"(?<=┌─ )[^:\n]*(?=:\d+:\d+)", lambda _: self._name, log)
            raise CompileError(re.sub(r"\n\s*\n", "\n", log)) from None

    def _link(self, module: Any, entry: str, layout: Any, overrides: Mapping[str, float]) -> Any:
        constants = {self._keys.get(name, name): value for name, value in overrides.items()}
        stage = {"module": module, "entry_point": entry, "constants": constants}
        return self._device.create_compute_pipeline(layout=layout, compute=stage)

    def _evaluate(self, expressions: Sequence[str], overrides: Mapping[str, float]) -> dict[str, int]:
        """What is no plain number is computed by a kernel, so that naga's arithmetic is the only one."""
        known = {name: int(value) for name, value in overrides.items()}
        known |= {
            name: int(value)
            for name, value in re.findall(r"^const (\w+) = (\d+);$", self._text.rpartition("}")[2], re.MULTILINE)
        }
        values = {e: int(e.rstrip("iu")) for e in expressions if re.fullmatch(r"\d+[iu]?", e)} | known
        if asked := [expression for expression in expressions if expression not in values]:
            body = " ".join(f"kerndyno_values[{i}] = u32({expression});" for i, expression in enumerate(asked))
            module = self._compile(
                f"{self._text}@group(0) @binding(0) var<storage, read_write> kerndyno_values: array<u32>;\n"
                f"@compute @workgroup_size(1) fn kerndyno_evaluate() {{ {body} }}\n"
            )
            with refused_as(CompileError):
                pipeline = self._link(module, "kerndyno_evaluate", "auto", overrides)
                values |= zip(asked, self._run_once(pipeline, len(asked)), strict=True)
        return values

    def _run_once(self, pipeline: Any, count: int) -> list[int]:
        device = self._device
        buffer = device.create_buffer(size=4 * count, usage="STORAGE|COPY_SRC")
        entries = [{"binding": 0, "resource": {"buffer": buffer}}]
        encoder = device.create_command_encoder()
        launch = encoder.begin_compute_pass()
        launch.set_pipeline(pipeline)
        launch.set_bind_group(0, device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries))
        launch.dispatch_workgroups(1)
        launch.end()
        device.queue.submit([encoder.finish()])
        return list(device.queue.read_buffer(buffer).cast("I"))


def _bound_bytes(region: Region, layout: Layout) -> int:
    """Up to a whole element, so that a kernel over vectors can reach the last values; and never nothing."""
    nbytes = max(4, region.nbytes)
    if layout.stride and layout.size - layout.head <= PADDING_BYTES and region.nbytes >= layout.head:
        nbytes = max(layout.size, region.nbytes + (layout.head - region.nbytes) % layout.stride)
    return nbytes + -nbytes % 4
