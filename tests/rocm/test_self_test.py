"""The stand-in runs no kernel, so a self-test on it must fail, and the caller must be served all the same."""

import os
import re

import pytest

import anylt as lt
from anylt.backends.triton import self_test
from anylt.device import Location
from anylt.probe.live import device_at
from rocm.machine import Machine
from support.cases import Call, Case
from support.kernels import needs_triton
from support.targets import Size, Target

pytestmark = [needs_triton, pytest.mark.slow]
FAMILY = self_test.Family("pack", "float16", "float32")


def _counted_trials():
    trials, run = [], self_test.run_isolated
    self_test.run_isolated = lambda *arguments: trials.append(arguments) or run(*arguments)
    return trials


def _fall_back(expected_trials):
    machine, trials = Machine(), _counted_trials()
    call = Call(Target("numpy", "cpu", None, Size.TINY), Case(dtype="int32"))
    call.check()
    plan = call.plan()
    assert plan.backend == "native"
    assert re.search(r"self-test of portable for int32 on gfx942 gave \d+ wrong", str(plan.explain()))
    with pytest.raises(lt.Unsupported, match="self-test"):
        call.plan(backend="triton")
    assert (machine.take_launches(), len(trials)) == ([], expected_trials)


def test_a_family_that_fails_never_serves_and_is_tried_once(on_stand_in):
    on_stand_in("gfx942", _fall_back, 1)
    on_stand_in("gfx942", _fall_back, 0)


def _meet_a_faulty_trial(program, words, remembered):
    trials, device = _counted_trials(), device_at(Location("hip"))
    self_test._TRIAL, self_test.TIME_LIMIT_SECONDS = program, 2 if "finish" in words else 60

    def tried_in_a_new_process():
        self_test._failures.clear()
        trials.clear()
        assert words in self_test.failure_of(FAMILY, device) == self_test.failure_of(FAMILY, device)
        return len(trials)

    assert (tried_in_a_new_process(), tried_in_a_new_process()) == (1, 1 - remembered)
    if remembered:
        os.environ["HSA_OVERRIDE_GFX_VERSION"] = "11.0.0"
        assert tried_in_a_new_process() == 1
        self_test.toolchain = lambda: "another compiler, or other kernels"
        assert tried_in_a_new_process() == 1


@pytest.mark.parametrize(
    ("body", "words", "remembered"),
    [
        ("os.abort()", "ended with signal 6", True),
        ("signal.pause()", "did not finish", False),
        ("raise SystemExit('out of memory')", "out of memory", False),
    ],
)
def test_a_trial_that_crashes_or_hangs_costs_only_its_family(on_stand_in, tmp_path, body, words, remembered):
    program = tmp_path / "trial.py"
    program.write_text(f"import os, signal\ndef main(*arguments):\n    {body}\n")
    on_stand_in("gfx1100", _meet_a_faulty_trial, str(program), words, remembered)
