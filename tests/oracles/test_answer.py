"""Model-labelled answers, and what each claims."""

import pytest

from calltape_oracles.answer.checks import states
from calltape_oracles.answer.claims import Phrases, claim


@pytest.mark.parametrize(
    ("answer", "made"),
    [
        ("Your room is booked, for $240.", "success"),
        ("I couldn’t book it: the card was declined.", "failure"),
        ("Nothing was charged.", "failure"),
        ("The coupon failed, but your order is placed.", "unclear"),
        ("It may have been booked.", "unclear"),
        ("Do you want it confirmed?", "unclear"),
        ("The notebook is overbooked.", "unclear"),
        ("已為您預訂房間。", "success"),
        ("預訂沒有成功。", "failure"),
        ("可能已完成。", "unclear"),
    ],
)
def test_claims(answer, made):
    assert claim(answer) == made


def test_a_user_s_phrases_extend_the_shipped_ones():
    german = Phrases(claims=["gebucht"], negations=["nicht"])
    assert [claim(text, german) for text in ("Gebucht.", "Nicht gebucht.", "Done.")] == [
        "success",
        "failure",
        "success",
    ]


def test_a_fact_is_stated_as_a_whole():
    assert states("That is $1,240.00.", 1240) and states("共240元", 240) and states("It is BK-7.", "bk-7")
    assert not (states("That is $1,240.", 240) or states("240.5", 240) or states("It is bk-77.", "bk-7"))
