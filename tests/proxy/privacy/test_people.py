"""People's data in any layout and language: what goes, what stays, and what is followed into later text."""

import base64
import json
import random

import pytest
from faker import Faker

from calltape_proxy.config.redaction import VERSION_2_KINDS
from calltape_proxy.model.errors import SetupError
from calltape_proxy.privacy import known
from calltape_proxy.privacy.deep import values_in
from calltape_proxy.privacy.stand_ins import stand_in
from calltape_proxy.privacy.tagger import Entity
from tests.bench import people
from tests.proxy.privacy.helpers import boundary, call, clean, redactor, reply, result, shape

REDACT = people.Fresh()


def shown(value):
    stored = REDACT(value)
    return shape(stored) if isinstance(stored, str) else json.loads(shape(json.dumps(stored)))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("address: 22 Cedar Court, Porto", "address: <address>"),
        ("Address: 22 Cedar Court, Porto. Please deliver by noon.", "Address: <address>. Please deliver by noon."),
        ("Address: 22 Cedar Court\nSpringfield, IL 62704\nTotal: 3", "Address: <address>\nTotal: 3"),
        ("Name: Ann Lee, Email: a@b.co, Plan: Gold", "Name: <name>, Email: <email>, Plan: Gold"),
        ("姓名：王明 地址：台北市和平東路106號，請出貨", "姓名：<name> 地址：<address>，請出貨"),
        ("手機0912345678", "手機<phone>"),
        ("手机号13812345678", "手机号<phone>"),
        ("請打0912345678給她", "請打<phone>給她"),
        ('{"密碼": "x1"}', '{"密碼": "<secret>"}'),
        ('{"\\u5bc6\\u78bc": "x1"}', '{"\\u5bc6\\u78bc": "<secret>"}'),
        ("A123456789與11010519491231002X", "<national_id>與<national_id>"),
        ('{"national_id": "536-22-8145"}', '{"national_id": "<national_id>"}'),
        ("born on 3 May 1990, passport no. X1234567", "born on <birth_date>, passport no. <passport>"),
        ("Author: Ann Lee <a@b.co>", "Author: <name> <<email>>"),
        ("user,password\nann,sunshine", "user,password\nann,<secret>"),
        ("| id | password |\n|--|--|\n| 1 | sunshine |", "| id | password |\n|--|--|\n| 1 | <secret> |"),
        (" password \n----------\n sunshine\n(1 row)", " password \n----------\n <secret>\n(1 row)"),
        (
            '{"columns": ["id", "password"], "rows": [[1, 4821]]}',
            '{"columns": ["id", "password"], "rows": [[1, "<secret>"]]}',
        ),
        ("[{'dob': datetime.date(1990, 1, 2), 'lat': 4.56789}]", "[{'dob': '<birth_date>', 'lat': '<location>'}]"),
        ("[(1, 'Ann Lee', 'a@b.co')]", "[(1, '<name>', '<email>')]"),
        (
            "INSERT INTO customers (id, name) VALUES (1, 'Bo');",
            "INSERT INTO customers (id, name) VALUES (1, '<name>');",
        ),
        ('<guest name="Ann Lee"><dob>1990-01-02</dob></guest>', '<guest name="<name>"><dob><birth_date></dob></guest>'),
        ("name=Ann+Lee&email=a%40b.co&n=1", "name=<name>&email=<email>&n=1"),
        ("user:\n  name: Ann Lee\nproduct:\n  name: Big Mug", "user:\n  name: <name>\nproduct:\n  name: Big Mug"),
        ('- textbox "Address" [ref=e3]: 22 Cedar Court', '- textbox "Address" [ref=e3]: <address>'),
        ("MAILGUN_KEY=3ax6xnjp29jd6fds4gc373sgvjxteol0", "MAILGUN_KEY=<secret>"),
        ('{"AIRTABLE_PAT": "patAbC123dEf456GhI.9a8b"}', '{"AIRTABLE_PAT": "<secret>"}'),
        ("login ann\n  password 7cc938e45e63e9014f88f811be240ba0", "login ann\n  password <secret>"),
        ("Authorization: Acme 00QCjAl4MlV-WPXM-0HmjFx-vbGua", "Authorization: Acme <secret>"),
        ("Authorization: required before-any-payment-is-made", "Authorization: required before-any-payment-is-made"),
        ("(7, '$2b$12$" + "R9h/cIPz0gi.URNNX3kh2OPST9/PgBkqquzi.Ss7KIUgO2t0jXYZW')", "(7, '$<secret>')"),
        ("The API key is 9fK2mQ7xLp0ZrT5vBn8W.", "The API key is <secret>."),
        ("My password is hunter2!x.", "My password is <secret>."),
        ("Login from 8.8.8.8", "Login from <ip>"),
    ],
)
def test_a_labelled_value_goes_at_any_depth_of_quoting(text, expected):
    assert shown(text) == expected
    assert json.loads(shown(json.dumps({"held": text}))) == {"held": expected}


@pytest.mark.parametrize(
    "value",
    [
        "Installed foo 4.2.1.7, libbar (2.35.1.107), app-12.0.3.1.jar; agent 44.12.3.8 started",
        "Upgraded from 1.2.3.4 to 1.2.4.0",
        '"tough-cookie": "^4.1.2"',
        "POSTGRES_PASSWORD: postgres\nimage: postgres:16",
        "order_id,total\n4111111111111111,3",
        "ref,n\n4111111111111111,1\n4111111111111112,2\n4111111111111113,3\n4111111111111114,4",
        "A123456788 訂單13812345678",
        "from .auth import load_auth, refresh_token\nfrom .beta import Beta, AsyncBeta",
        "def f(first_name: str, address: Address | None = None):\n    self.token = next_token",
        {"name": "Blue Widget", "price": 3, "created_by": "[private:owner]"},
        {"name": "Hello-World", "full_name": "ann/Hello-World", "ssh_url": "git@example.org:ann/Hello-World.git"},
        {"file_name": "Report", "商品名": "りんご", "city": "Lisbon", "location": "Lisbon"},
        {"address": "0x52908400098527886E0F7030069857D2E4169EE7", "cell": {"address": "Sheet1!A1:B2"}},
        {"position": {"x": 1.2345, "y": 2.3456}, "first_name": ["This field is required."]},
        {"idempotency_key": "9fK2mQ7xLp0ZrT5vBn8W", "key": "0b5c2f1e-8d3a-4c7b-9e6f-1a2b3c4d5e6f"},
    ],
)
def test_what_only_looks_private_stays(value):
    assert REDACT(value) == value


def test_context_decides_whose_name_it_is():
    data = {
        "guest": {"name": "Ann Lee"},
        "hotel": {"name": "Sea View", "email": "a@b.co"},
        "to": {"name": "Bo Li", "address": "b@c.co"},
        "owner": {"name": "Octo", "login": "Octo"},
    }
    assert [record["name"] for record in shown(data).values()] == ["<name>", "Sea View", "<name>", "Octo"]


def test_one_person_among_many_rows_is_found():
    rows = [{"id": n, "name": f"Room {n}", "tags": {"note": "a }, {"}} for n in range(600)]
    rows[400] = {"name": "Ann Lee", "email": "a@b.co"}
    stored = clean(redactor(), result({"rows": rows, "customers": [{"id": 1}, {"name": "Bo Li"}]}))["result"]
    assert json.loads(stored["content"][0]["text"]) == stored["structuredContent"]
    assert shape(json.dumps(stored["structuredContent"])).count("<name>") == 2


def test_values_are_followed_into_later_text():
    tape = redactor()
    tape.redact([{"姓名": "陳怡君"}, {"姓": "王", "名": "明"}, {"first_name": "Annika", "last_name": "Green"}])
    tape.redact({"address": "22 Cedar Court\nPorto 4000-123"})
    later = "請通知陳怡君和王明。Annika Green, at 22 Cedar Court, likes Green tea; Annikas and /Annika/ stay"
    expected = "請通知<name>和<name>。<name>, at <address>, likes Green tea; Annikas and /Annika/ stay"
    assert shape(tape.text(later)) == expected
    encoded = base64.b64encode("請通知陳怡君".encode()).decode()
    assert "<name>" in shape(tape.text(encoded))


def test_a_name_of_two_characters_can_be_declared():
    assert shape(redactor(guest="王明").text("給王明的信")) == "給<guest>的信"


def test_a_list_of_people_does_not_push_out_a_password(monkeypatch):
    monkeypatch.setattr(known, "MAX_LEARNED", 5)
    monkeypatch.setattr(known, "MAX_PHRASES", 5)
    tape = redactor()
    tape.redact({"password": "q7Zr-99xk"})
    tape.redact([{"full_name": stand_in("name", str(n))} for n in range(20)])
    assert shape(tape.text("q7Zr-99xk")) == "<secret>"


def test_a_dsn_with_no_password_teaches_nothing():
    tape = redactor()
    argv = ["server", "postgresql://warehouse@localhost/db"]
    assert tape.command(argv) == argv
    assert tape.text("owner warehouse") == "owner warehouse"


def test_configured_fields_apply_to_columns_and_spare_the_protocol():
    tape = redactor({"fields": ["name", "type", "note"]})
    assert shape(tape.text("id,note\n1,hello there")) == "id,note\n1,<note>"
    for message in (
        reply({"serverInfo": {"name": "crm server", "version": "1"}}),
        reply({"tools": [{"name": "get_customer", "inputSchema": {"type": "object"}}]}),
        reply({"prompts": [{"name": "summarise", "arguments": [{"name": "topic"}]}]}),
        result({"file_name": "notes", "products": [{"name": "Mug"}], "fork": {"name": "site", "default_branch": "a"}}),
    ):
        assert not tape.redact(message).changed
    stored = clean(tape, call({"name": "ann lee"}, "get_customer"))["params"]
    assert (stored["name"], shape(stored["arguments"]["name"])) == ("get_customer", "<name>")


def test_a_kind_can_be_turned_off():
    data = {"diagnosis": "asthma", "dob": "1990-01-02", "email": "a@b.co"}
    stored = clean(redactor({"kinds": {"health": False, "email": False, "birth_date": True}}), data)
    assert list(map(shape, stored.values())) == ["asthma", "<birth_date>", "a@b.co"]
    with pytest.raises(SetupError, match="Did you mean 'health'"):
        redactor({"kinds": {"helth": False}})
    with pytest.raises(SetupError, match="would hide nothing"):
        redactor({"kinds": {"card": False}, "hide_from_agent": {"card": []}})


def test_a_new_kind_can_be_hidden_from_the_agent_and_restored():
    guard = boundary({"hide_from_agent": {"address": ["ship"]}})
    text = guard.inbound("s", reply({"text": 'id,address\n1,"22 Cedar Court, Porto"'}))["result"]["text"]
    assert shape(text) == 'id,address\n1,"<address>"'
    sent = guard.outbound("s", "ship", call({"to": text.split('"')[1]}))
    assert sent["params"]["arguments"] == {"to": "22 Cedar Court, Porto"}


@pytest.mark.parametrize("kind", VERSION_2_KINDS)
def test_a_stand_in_is_detected_under_its_key(kind):
    key = {"name": "full_name", "location": "latitude", "health": "diagnosis"}.get(kind, kind)
    values = [stand_in(kind, str(seed)) for seed in range(30)]
    assert len(set(values)) > 25 and values[0] == stand_in(kind, "0")
    assert shown([{key: value} for value in values]) == [{key: f"<{kind}>"}] * 30


def test_a_token_stands_in_as_a_jwt():
    header, claims, _ = (
        base64.urlsafe_b64decode(f"{part}==") for part in stand_in("secret", "a", "id_token").split(".")
    )
    assert json.loads(header)["typ"] == "JWT" and json.loads(claims)["exp"] > 4e9


def test_recall_on_faker_people():
    counts = people.measure(count=4, seed=7)
    for group, least in (("fields", 0.98), ("tables", 0.95), ("prose", 0.85)):
        assert counts[group]["found"] >= least * counts[group]["values"] > 0


@pytest.mark.parametrize("locale", ["en_US", "zh_TW", "fr_FR"])
def test_redacting_people_again_changes_nothing(locale):
    fake = Faker(locale)
    fake.seed_instance(1)
    chance, tape = random.Random(1), redactor()
    keys = people.LOCAL.get(locale, people.ENGLISH[0]).split("|")
    for write in (people.FIELDS | people.TABLES).values():
        text = json.dumps(write(keys, [people.person(fake, locale) for _ in range(3)]), ensure_ascii=False)
        for value in (json.loads(text), text[: chance.randrange(len(text))]):
            stored = clean(tape, value)
            assert tape.leftovers(stored) == []


def test_deep_joins_a_place_and_its_number_into_an_address():
    text = "Tom Baker, 22 Cedar Court, Porto, saw Lisbon in 2020"
    tagged = {"Tom Baker": "PER", "Cedar Court": "LOC", "Porto": "LOC", "Lisbon": "LOC"}
    entities = [Entity(tag, text.index(words), text.index(words) + len(words)) for words, tag in tagged.items()]
    assert list(values_in(text, entities)) == [("address", "22 Cedar Court, Porto"), ("name", "Tom Baker")]
