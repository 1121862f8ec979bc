"""A candidate that takes its worker down costs only itself."""

import pytest


@pytest.mark.parametrize(
    ("fault", "outcome", "attempts"),
    [
        ("segfault", "crashed", 1),
        ("hang", "timed_out", 1),
        ("memory", "crashed", 1),
        ("oom killer", "crashed", 2),
    ],
)
def test_a_faulty_candidate_is_recorded_and_never_run_again(sandbox, fault, outcome, attempts):
    sandbox.script |= {"faults": {"3": fault}, "patience_s": 2 if fault == "hang" else 600}
    sandbox.run()
    sandbox.assert_no_process_is_left()
    sandbox.assert_the_same_command_completes()
    assert sandbox.result()["problems"][0]["failures"] == {outcome: 1}
    assert len(sandbox.journal("fault")) == attempts
