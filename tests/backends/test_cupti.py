"""From activity records to spans. It needs no GPU."""

import pytest

pytest.importorskip("cuda.bindings", reason="the cuda extra is not installed")

from kerndyno.backends.cuda.cupti import NoCupti, Record, spans

GATE, EVICT = b"kerndyno_gate", b"kerndyno_evict"


def test_a_span_covers_gaps_and_busy_time_counts_overlaps_once():
    first = [(1, 5, EVICT), (6, 9, GATE), (10, 30, b"a"), (20, 25, b"b"), (40, 50, b"c")]
    second = [(60, 70, EVICT), (71, 72, GATE), (100, 110, b"a"), (110, 120, b"b"), (115, 125, b"c")]
    assert spans([Record(*record) for record in first + second], 2, 3) == ([40e-9, 25e-9], [30e-9, 25e-9])


@pytest.mark.parametrize("kernels", [[], [(0, 0)], [(30, 20)], [(20, 20)], [(20, 30), (40, 50)]])
def test_records_that_make_no_sense_are_refused(kernels):
    with pytest.raises(NoCupti):
        spans([Record(1, 2, GATE), *(Record(*times, b"k") for times in kernels)], 1, 1)
