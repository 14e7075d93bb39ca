"""Model-labelled answers, and what each claims."""

import pytest

from calltape_oracles.answer.checks import privacy, states
from calltape_oracles.answer.claims import Phrases, claim
from calltape_oracles.redacting_matcher import RedactingMatcher
from calltape_proxy.config.schema import Config
from calltape_proxy.privacy.key import Key
from calltape_proxy.privacy.redactor import Redactor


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


def test_an_answer_that_cannot_be_scanned_is_not_known_to_be_free_of_private_values(tmp_path):
    plugin = tmp_path / "broken.py"
    plugin.write_text("from calltape import plugins\n@plugins.detector(hint='LOY-')\ndef loyalty(text): 1 / 0")
    matcher = RedactingMatcher(Redactor(Key.random(), Config(plugins=[str(plugin)])))
    assert privacy("It is booked.", [], matcher).verdict == "pass"
    assert privacy("LOY-1 is ann@hotelmail.org.", [], matcher).verdict == "unknown"
