"""One tuned choice, as version 1 of the file format has it."""

import importlib
import json
import os
import zlib
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from anylt.backends.base import Algorithm
from anylt.binding import Binding, Form, base_name
from anylt.device import Device
from anylt.epilogue import CUSTOM
from anylt.modes import Mode
from anylt.probe.capabilities import compiler_version
from anylt.probe.libraries import LIBRARIES, library_path
from anylt.problem import Operand
from anylt.request import Constraints, Request
from anylt.spec import Spec
from anylt.subscripts import Subscripts
from anylt.timing import microseconds

#: What must be there, as types. A list stands for an object with any names, whose values are of its one type.
_SCHEMA: dict[str, Any] = {
    "device": {"name": str, "arch": str, "compute_units": int},
    "problem": {
        "n": int,
        "k": int,
        "batch": list,
        "dtype": str,
        "operands": [str],
        "activation": str | None,
    },
    "options": [int | str | bool],
    "m": int,
    "algorithm": {"backend": str, "kernel": str, "knobs": [int | str | bool]},
    "us": int | float,
    "untuned_us": int | float | None,
    "tuned_at": str,
    "versions": [str],
    "arrays": [
        {"shape": list, "dtype": str, "strides": list, "alignment": int, "conjugated": bool, "negated": bool}
    ],
}
#: What a contraction's entry has besides.
_CONTRACTION_SCHEMA: dict[str, Any] = {"problem": {"modes": list}, "labels": [list], "output": list}


def _check(value: Any, schema: Any, place: str) -> None:
    nested = isinstance(schema, dict | list)
    if not isinstance(value, dict if nested else schema):
        raise ValueError(f"{place or 'it'} has the wrong type")
    if nested:
        for name, inner in (dict.fromkeys(value, *schema) if isinstance(schema, list) else schema).items():
            where = f"{place}.{name}".removeprefix(".")
            if name not in value:
                raise ValueError(f"{where} is missing")
            _check(value[name], inner, where)


def identity_of(device: Device) -> dict[str, Any]:
    return {"name": device.name, "arch": device.arch, "compute_units": device.compute_units}


def _layout(operand: Operand) -> str:
    """What decides an operand's speed. Strides themselves are left out, since some grow with m."""
    steps = "".join(str(s) if s in (0, 1) else "n" for s in (*operand.batch, operand.row, operand.column))
    pitches = [stride for stride in (operand.row, operand.column) if stride != 1]
    alignment = min(map(operand.line_alignment, pitches or [0]))
    views = (
        " conjugated" * operand.conjugated + " negated" * operand.negated + " presplit" * bool(operand.pieces)
    )
    return f"{operand.dtype} strides={steps} alignment={alignment}{views}"


def _mode_text(mode: Mode) -> str:
    return f"{mode.role} {mode.length} strides={','.join(map(str, mode.strides))}"


def _labels_of(subscripts: Subscripts) -> dict[str, Any]:
    """Numbered in the order in which they appear."""
    numbers: dict[int, int] = {}
    labels = {name: [numbers.setdefault(x, len(numbers)) for x in own] for name, own in subscripts.labels}
    return {"labels": labels, "output": [numbers[label] for label in subscripts.output]}


def _check_labels(data: Mapping[str, Any]) -> None:
    labels, arrays = data["labels"], data["arrays"]
    named = [label for own in labels.values() for label in own]
    ranks = {name: len(spec["shape"]) for name, spec in arrays.items()}
    if "a" not in labels or any(len(own) != ranks.get(name) for name, own in labels.items()):
        raise ValueError("labels must have one for each axis of its arrays")
    if not all(type(label) is int and 0 <= label < len(named) for label in named):
        raise ValueError("labels must be numbered from 0")
    if not all(type(label) is int and label in named for label in data["output"]):
        raise ValueError("output must have only labels of the arrays")


def subject_of(request: Request, device: Device, limits: Mapping[str, Any]) -> dict[str, Any]:
    """All that an entry shares with the calls that it serves. `limits` are options that narrow the choice."""
    problem = request.problem
    epilogue, activation = request.epilogue, request.epilogue.label
    others = (f"out[{index}]" for index in range(1, len(epilogue.results)))
    names = ("a", "b", *["twin"] * (epilogue.lanes - 1), *epilogue.inputs, *others, "out")
    if activation == CUSTOM:
        activation = f"{CUSTOM} {zlib.crc32(repr((epilogue.nodes, epilogue.results)).encode()):08x}"
    constraints = zip(Constraints._fields, request.constraints, Constraints(), strict=True)
    # No two groupings of modes are alike enough to share a winner, so they must match in full.
    modes = {"modes": sorted(map(_mode_text, request.modes))} if request.extents else {}
    return {
        "device": identity_of(device),
        "problem": {
            "n": problem.n,
            "k": problem.k,
            "batch": list(problem.batch),
            "dtype": request.dtype,
            "operands": dict(zip(names, map(_layout, problem.operands), strict=True)),
            "activation": activation,
            **modes,
        },
        "options": {name: value for name, value, default in constraints if value != default}
        | {name: value for name, value in limits.items() if value is not None},
    }


def key_of(subject: Mapping[str, Any]) -> str:
    return json.dumps([subject["device"], subject["problem"], subject["options"]], sort_keys=True)


def bucket_of(m: int) -> int:
    """Rows from just over one power of two up to the next share their tunings."""
    return (m - 1).bit_length()


def current_versions(names: Iterable[str]) -> dict[str, str]:
    """Of anylt and of these backends."""
    # The package imports this module, and not the other way round.
    versions = {"anylt": importlib.import_module("anylt").__version__}
    for name in names:
        if name == "triton":
            versions[name] = compiler_version() or "none"
        elif name in LIBRARIES:
            # A wheel's file name has only the major version, so the size tells builds apart.
            path = os.path.realpath(library_path(name) or "")
            found = os.path.isfile(path)
            versions[name] = f"{os.path.basename(path)} of {os.path.getsize(path)} bytes" if found else "none"
    return versions


class Entry:
    """Keeps the JSON that it was read from, so that fields of a later release survive a merge."""

    def __init__(self, data: Any, source: str = "") -> None:
        """Raises ValueError, naming the field, unless `data` is an entry."""
        _check(data, _SCHEMA, "")
        self.data: dict[str, Any] = data
        #: The file that holds it; empty if only this process does.
        self.source = source
        self.m: int = data["m"]
        self.tuned_at = datetime.fromisoformat(data["tuned_at"])
        if self.tuned_at.tzinfo is None:
            raise ValueError("tuned_at has no time zone")
        if self.m < 1 or not all(0 < us < 1e12 for us in (data["us"], data["untuned_us"] or 1)):
            raise ValueError("m and the times must be positive and finite")
        if not {*map(base_name, data["arrays"])} >= {"a", "b", "out"}:
            raise ValueError("arrays must have a, b and out")
        if "modes" in data["problem"]:
            _check(data, _CONTRACTION_SCHEMA, "")
            _check_labels(data)
        self.key = key_of(data)

    @classmethod
    def measured(
        cls,
        binding: Binding,
        subject: Mapping[str, Any],
        algorithm: Algorithm,
        seconds: float,
        untuned_seconds: float | None,
        rivals: Iterable[str],
    ) -> "Entry":
        """`rivals` are the backends that took part: an upgrade of any could change the outcome."""
        specs, labels = binding.specs, {}
        if isinstance(binding.form, Subscripts):
            labels = _labels_of(binding.form)
            # The format wants a b. With one operand, a stands in for it.
            specs = specs if "b" in specs else {"a": specs["a"], "b": specs["a"]} | specs
        data = {
            **subject,
            "m": binding.request.problem.m,
            "algorithm": algorithm.to_json(),
            "us": microseconds(seconds),
            "untuned_us": microseconds(untuned_seconds),
            "tuned_at": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "versions": current_versions(rivals),
            "arrays": {
                name: {f: getattr(spec, f) for f in _SCHEMA["arrays"][0]} for name, spec in specs.items()
            },
            **labels,
        }
        return cls(json.loads(json.dumps(data)))

    @cached_property
    def algorithm(self) -> Algorithm:
        return Algorithm.from_json(self.data["algorithm"])

    @property
    def is_for_a_function(self) -> bool:
        return str(self.data["problem"]["activation"]).startswith(CUSTOM) or "out" not in self.data["arrays"]

    @property
    def form(self) -> Form:
        if "modes" not in self.data["problem"]:
            return False
        labels = tuple((name, tuple(own)) for name, own in self.data["labels"].items())
        return Subscripts(labels, tuple(self.data["output"]))

    def specs(self) -> dict[str, Spec]:
        """The arrays that it was measured on, by argument."""
        (fields,) = _SCHEMA["arrays"]
        specs = {name: Spec(**{f: spec[f] for f in fields}) for name, spec in self.data["arrays"].items()}
        if self.form and "b" not in self.data["labels"]:
            specs.pop("b", None)
        return specs

    def _sizes(self) -> str:
        problem = self.data["problem"]
        if not self.form:
            return "*".join([*map(str, problem["batch"]), f"{self.m}x{problem['n']}x{problem['k']}"])
        from opt_einsum import get_symbol

        factors = [name for name in "ab" if name in self.data["labels"]]
        terms = [self.data["labels"][name] for name in factors] + [self.data["output"]]
        *inputs, output = ("".join(map(get_symbol, term)) for term in terms)
        shapes = ("x".join(map(str, self.data["arrays"][name]["shape"])) for name in factors)
        return f"{','.join(inputs)}->{output} {','.join(shapes)}"

    def product(self) -> str:
        problem = self.data["problem"]
        inputs = [name for name in problem["operands"] if name not in ("a", "b", "out")]
        options = [f"{name}={value}" for name, value in self.data["options"].items()]
        return " ".join(
            filter(None, [self._sizes(), problem["dtype"], *inputs, problem["activation"], *options])
        )

    def upgrades(self) -> list[str]:
        """What has changed since it was measured."""
        then = self.data["versions"]
        return [
            f"{name} was {then[name]} and is {now}"
            for name, now in current_versions(then).items()
            if then.get(name, now) != now
        ]

    def summary(self) -> dict[str, Any]:
        shown = {name: value for name, value in self.data.items() if name != "arrays"}
        return shown | {"file": self.source or None, "upgrades": self.upgrades()}

    def __str__(self) -> str:
        where = f"in {self.source}" if self.source else "not stored"
        return f"the entry for m={self.m} of {self.tuned_at:%Y-%m-%d %H:%M %Z} ({where})"
