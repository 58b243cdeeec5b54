"""What an A/B makes of a program's output and times."""

import io
import re

import numpy as np
import pytest

from kernwright.core.errors import InputError
from kernwright.serving.swap.comparison import printed_times, ratio_interval, timer_pattern
from kernwright.serving.swap.outputs import compare_output, difference, tolerance_of


def npy(*values):
    np.save(file := io.BytesIO(), values)
    return file.getvalue()


def test_outputs_are_compared_as_numbers_where_they_can_be():
    assert difference(b"a 1\n", b"a 1\n").identical
    numeric = difference(b"same\nloss 4.0 -1e-1\n", b"same\nloss 4.5 -1e-1\n")
    assert (numeric.max_absolute, numeric.max_relative) == (0.5, 0.125)
    textual = difference(b"Paris\n", b"Lyon\n")
    assert (textual.max_absolute, textual.first_line) == (None, ("Paris", "Lyon"))
    assert difference(npy(1.0, np.inf), npy(1.25, np.inf)).max_absolute == 0.25
    assert difference(npy(1.0), npy(1.0, 2.0)).max_absolute is None


@pytest.mark.parametrize(
    ("original", "swapped", "dtype", "matches"),
    [
        (b"[100000, 7]", b"[100001, 7]", "bfloat16", False),
        (b"ids 100000 loss 2.5", b"ids 100001 loss 2.5", "bfloat16", False),
        (b"Paris 1.0", b"Lyon 1.0", "bfloat16", False),
        (b"It was 1999.", b"It was 2000.", "bfloat16", False),
        (b"a\nb\n", b"a\n", "float32", False),
        (b"a\n", b"a\nb\n", "float32", False),
        (b"1.0", b"nan", "float32", False),
        (b"12.34567", b"12.34571", "float32", True),
        (b"12.34567", b"12.44567", "float32", False),
        (b"12.34567", b"12.44567", "bfloat16", True),
        (b"0.12", b"0.13", "float32", True),
        (b"0.12", b"0.14", "float32", False),
        (b"[ 3.1000 -2.2000  0.0001]", b"[ 3.1000 -2.2000 -0.0001]", "float32", True),
        (b"0.00100 5000.0", b"0.00200 5000.0", "float32", False),
        (npy(1.0, 0.0), npy(1.0, 1e-6), "float32", True),
        (npy(1.0, 0.0), npy(1.0, np.nan), "float32", False),
        (npy(100000, 7), npy(100000, 8), "bfloat16", False),
    ],
)
def test_text_and_integers_must_match_and_reals_to_their_type(original, swapped, dtype, matches):
    found = compare_output([original], [original, swapped], tolerance_of([dtype, "int64"]))
    assert (found.matches, found.identical) == (matches, False)


@pytest.mark.parametrize("second", [b"pid 2\nParis\n", b"pid 2\nretrying\nParis\n"])
def test_lines_that_vary_in_the_original_are_left_out(second):
    originals = [b"pid 1\nParis\n", second]
    same = compare_output(originals, [b"pid 3\nParis\n"], 0)
    assert (same.identical, same.lines_left_out, same.lines_compared) == (True, 1, 1)
    assert not compare_output(originals, [b"pid 3\nLyon\n"], 0).matches


@pytest.mark.parametrize(
    ("second", "swapped", "matches"),
    [
        (b"Paris (0.29 s)", b"Paris (0.11 s)", True),
        (b"Paris (0.29 s)", b"Lyon (0.11 s)", False),
        (b"Nice (0.29 s)", b"Lyon (0.11 s)", True),
    ],
)
def test_the_words_beside_a_varying_figure_are_compared(second, swapped, matches):
    assert compare_output([b"Paris (0.31 s)", second], [swapped], 0).matches == matches


@pytest.mark.parametrize("timer", [r"step \d: ([\d.]+) ms$", r"[\d.]+ ms"])
def test_a_timer_takes_its_lines_out_of_the_output(timer):
    output = b"step 1: 2.5 ms\r\n\xff\nstep 2: 3 ms\n"
    assert printed_times(timer_pattern(timer), output) == ([2.5, 3], b"\xff\n")


@pytest.mark.parametrize(
    ("timer", "message"),
    [("(", "not a regular expression"), ("ms", "no time above zero"), ("µs", "matches no line")],
)
def test_a_timer_that_gives_no_time_is_refused(timer, message):
    with pytest.raises(InputError, match=re.escape(message)):
        printed_times(timer_pattern(timer), b"3 ms\n")


@pytest.mark.parametrize("runs", [3, 5, 12])
def test_the_interval_holds_the_true_ratio_nine_times_in_ten(runs):
    times = np.random.default_rng(0).lognormal(sigma=0.1, size=(1000, 2, runs))
    intervals = (ratio_interval(2 * before, after) for before, after in times)
    assert 0.87 < np.mean([low <= 2 <= high for low, high in intervals]) < 0.95
