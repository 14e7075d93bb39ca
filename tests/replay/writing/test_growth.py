"""The work of drafting grows in step with the recording. It is counted in function calls, so load cannot change it."""

import cProfile
import pstats

import pytest

from calltape_replay.scenario.writing import scenario_text
from tests.bench import drafting


def function_calls(recording):
    with cProfile.Profile() as profile:
        scenario_text(recording)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("journey", [drafting.orders, drafting.statements])
def test_four_times_the_calls_take_about_four_times_the_work(journey):
    scenario_text(journey(8))  # so that no import is counted
    assert function_calls(journey(240)) < 5 * function_calls(journey(60))
