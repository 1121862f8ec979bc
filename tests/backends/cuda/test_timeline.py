"""Made-up streams of GPU events: where start-up ends, what an event costs, and whose saving would be lost."""

import os
import time

import numpy as np
import pytest

from hotshape.backends.cuda.watching.recorder import CudaRecorder
from hotshape.backends.cuda.watching.spool import drain
from hotshape.backends.cuda.watching.timeline import EVENT, GpuTimeline, steady_phases
from hotshape.backends.hook.inside.counting import CallLog

FIRST, AFTER_WAIT, IN_GRAPH = 2**22, 2**21, 2**23
GEMM = 1  # a counter's number
STEP = [(0, GEMM | FIRST, 100), *((2 * name, 0, 50) for name in range(1, 7))]  # name, tag, µs


class Gpu:
    def __init__(self):
        self.now_us, self.rows, self.stretch, self.asides = 1000, [], 0, []

    def run(self, kernels, times=1, gap_us=0, queued_us=10_000, weight=1):
        for name, tag, us in kernels * times:
            start, self.now_us = self.now_us + gap_us, self.now_us + gap_us + us
            self.rows.append(
                (1000 * start, 1000 * self.now_us, name, 1000 * queued_us, tag, weight, self.stretch)
            )
        return self

    def timeline(self, pieces=1, is_new_layer=lambda key: True):
        timeline = GpuTimeline(is_new_layer)
        for piece in np.array_split(np.array(self.rows, EVENT), pieces):
            timeline.add(piece, self.asides)
        timeline.end_phase()
        return timeline

    def steady(self, **options):
        """By counter: calls, µs and hidden µs. Then the busy and the idle µs."""
        (phases,) = steady_phases([self.timeline(**options)])
        totals = {}
        for key, total in (item for phase in phases for item in phase.totals.items() if item[0] < 2**63):
            totals[key >> 1] = totals.get(key >> 1, 0) + total[1:] / [1, 1e3, 1e3]
        return totals, sum(p.busy_ns for p in phases) / 1e3, sum(p.idle_ns for p in phases) / 1e3


@pytest.mark.parametrize("pieces", [1, 37])
def test_an_autotuners_trials_do_not_count_though_they_outlast_the_steps(pieces):
    gpu = Gpu()
    for trial in range(10, 40):
        gpu.run([(2 * trial, 0, 20), (0, trial | FIRST, 400)], times=300)
    totals, busy_us, _ = gpu.run(STEP, times=1000).steady(pieces=pieces)
    assert set(totals) == {GEMM} and totals[GEMM][0] == pytest.approx(1000, abs=1)
    assert busy_us == pytest.approx(400_000, rel=0.01)


@pytest.mark.parametrize("pieces", [1, 300])
def test_a_snapshots_copies_and_waits_are_not_the_programs(pieces):
    gpu, copy = Gpu(), [(40, 0, 50_000)]
    gpu.run(copy, queued_us=-1).run(STEP, times=500)
    began_us = gpu.now_us - 20  # the host is ahead of the GPU
    gpu.run(STEP).run(copy, times=30, gap_us=20_000, queued_us=-1)
    gpu.now_us += 9_000
    gpu.asides.append((1000 * began_us, 1000 * gpu.now_us))
    gpu.run(STEP, times=499).run(copy, gap_us=1_003, queued_us=-1)
    totals, busy_us, idle_us = gpu.steady(pieces=pieces)
    assert totals[GEMM][0] == pytest.approx(1000, abs=1)
    assert (busy_us, idle_us) == pytest.approx((450_000, 1_000), rel=0.01)


def test_the_recorder_knows_of_an_aside_that_has_not_ended(tmp_path):
    def copy(number, us):
        now_ns = time.time_ns()
        path = tmp_path / f"{os.uname().nodename}-0-1@{os.getpid()}-f.{number}.events"
        np.array([(now_ns, now_ns + 1000 * us, 2, -1, 0, 1, 0)], EVENT).tofile(path)
        time.sleep(0.001)

    recorder = CudaRecorder(tmp_path, profile=True)
    copy(0, 10)
    with CallLog(str(tmp_path)).aside():
        copy(1, 200), copy(2, 300)
        recorder.poll()
    copy(3, 40)
    (copies,) = recorder.workload().profile.other
    assert (copies.launches, copies.total_us) == (2, pytest.approx(50, abs=6))


def test_both_loops_of_a_program_count():
    other = [(0, 2 | FIRST, 300), *STEP[1:]]
    totals, _, _ = Gpu().run(STEP, times=1000).run(other, times=500).steady()
    assert [totals[GEMM][0], totals[2][0]] == pytest.approx([1000, 500], abs=1)


def test_a_servers_new_token_counts_do_not_cut_its_loop_up():
    gpu = Gpu()
    for count in range(1, 201):
        gpu.run([(0, count | FIRST, 100), *STEP[1:]], times=5)
    totals, _, _ = gpu.steady(is_new_layer=lambda key: key >> 1 == 1)
    assert len(totals) == 200


def test_all_of_a_program_without_a_loop_counts():
    totals, _, _ = Gpu().run([(0, 1 | FIRST, 70), (0, 2 | FIRST, 30), (0, 2, 5)]).steady()
    assert [list(totals[1][:2]), list(totals[2][:2])] == [[1, 70], [1, 35]]


def test_memory_stays_bounded_while_new_kernels_keep_coming():
    gpu = Gpu()
    for name in range(100, 2100):
        gpu.run([(2 * name, 0, 10)], times=3)
    assert gpu.timeline().phases == []


def test_kernels_that_overlap_share_their_time():
    gpu = Gpu()
    for _ in range(100):
        gpu.run([(0, 1 | FIRST, 100)]).now_us -= 80
        gpu.run([(0, 2 | FIRST, 50)]).now_us += 30
    totals, busy_us, idle_us = gpu.steady()
    assert (busy_us, idle_us) == (10_000, 0) and totals[1][1] + totals[2][1] == 10_000


def test_a_pause_is_not_idle_time():
    gpu = Gpu().run(STEP, times=500, gap_us=13)
    gpu.now_us += 5_000_000
    _, _, idle_us = gpu.run(STEP, times=500, gap_us=13).steady()
    assert idle_us == pytest.approx(7 * 1000 * 10, rel=0.01)


@pytest.mark.parametrize("pieces", [1, 37])
@pytest.mark.parametrize("waiting_us", [0, 1000])
def test_untraced_steps_count_as_the_traced_one_and_only_the_rest_of_their_time_is_idle(pieces, waiting_us):
    gpu = Gpu().run(STEP, times=8)
    for _ in range(20):
        gpu.run(STEP, weight=100).now_us += 99 * 400 + waiting_us
        gpu.stretch += 1
    totals, busy_us, idle_us = gpu.run(STEP).steady(pieces=pieces)
    assert list(totals[GEMM][:2]) == [2008, 200_800] and busy_us == pytest.approx(2008 * 400, abs=50)
    assert idle_us == 20 * waiting_us


def test_the_delay_of_an_untraced_replay_is_not_idle_time():
    gpu, nodes = Gpu(), [(name, tag | IN_GRAPH, 2) for name, tag, _ in STEP * 200]
    for gpu.stretch in range(20):
        gpu.run(nodes, weight=70).now_us += 69 * (2800 + 160)
    assert gpu.steady()[2] == 0


def test_a_saving_is_lost_where_the_gpu_waits_for_each_launch():
    totals, _, _ = Gpu().run(STEP, times=1000, gap_us=200, queued_us=5).steady()
    assert totals[GEMM][2] == pytest.approx(totals[GEMM][1], rel=0.01)


def test_a_saving_arrives_where_the_host_runs_ahead_and_then_waits_for_the_gpu():
    gpu = Gpu()
    for _ in range(1000):
        gpu.run([(0, GEMM | FIRST | AFTER_WAIT, 100)], gap_us=200, queued_us=5).run(STEP[1:], queued_us=90)
    assert gpu.steady()[0][GEMM][2] == 0


def test_the_spool_leaves_a_file_that_may_grow_and_drops_half_a_record(tmp_path):
    for number, content in {9: b"aabb", 10: b"ccd"}.items():
        (tmp_path / f"host.local@7.{number}.events").write_bytes(content)

    def drained(ended):
        return [(name, part.tobytes()) for name, part in drain(tmp_path, "events", np.dtype("u2"), ended)]

    assert (drained(False), drained(True)) == ([("host.local@7", b"aabb")], [("host.local@7", b"cc")])
    assert not list(tmp_path.iterdir())
