from pathlib import Path

import jsonschema
import msgspec
import pytest

from calltape_proxy.config.document import read_document
from calltape_proxy.config.json_schemas import json_schema
from calltape_proxy.config.loading import load_config
from calltape_proxy.config.schema import Config
from calltape_proxy.model.errors import SetupError

SHIPPED = Path(__file__).parents[3] / "config"
TWO = "services: {a: {command: a}, b: {command: b}}\n"
LENIENT = """
services:
  files: {command: 'npx -y "my notes" ~', env: {DEBUG: true, LEVEL: 1.10, LAND: no}, website: no}
private:
  pin: {value: 007123, send_to: pay}
  price: {value: 1234.50}
redact:
rules:
  - {tool: " pay ", class: WRITE, action: Deny, reason: 2026-12-04, limit: "3"}
report_only: yes
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.delenv("UNSET", raising=False)

    def load(text, **options):
        (tmp_path / "c.yaml").write_text(text, encoding="utf-8")
        return load_config(tmp_path / "c.yaml", **options)

    return load


def test_lenient_forms(load):
    config = load(LENIENT + "Duplicate-Window: 5")
    files, rule = config.services["files"], config.rules[0]
    assert files.command == ["npx", "-y", "my notes", "~"]
    assert files.env == {"DEBUG": "true", "LEVEL": "1.10", "LAND": "no"}
    assert [private.value for private in config.private.values()] == ["007123", "1234.50"]
    assert config.private["pin"].send_to == ["pay"]
    assert (rule.tool, rule.tool_class, rule.action, rule.limit) == (["pay"], ["write"], "deny", 3)
    assert (rule.reason, files.website, config.report_only, config.duplicate_window) == ("2026-12-04", False, True, 5)
    assert load("# nothing yet\n") == Config()


def test_variables(load, monkeypatch):
    monkeypatch.setenv("SPACED", "a ${b}")
    monkeypatch.setenv("MOST", "500")
    config = load("""
services:
  s:
    command: run ${SPACED} ${UNSET:-c d} $${HOME}
approvals: {timeout: "${UNSET:-${MOST}}"}
rules: [{action: allow, when: {arguments: {total: {$lte: "${MOST}"}, code: "${MOST}"}}}]
""")
    assert config.services["s"].command == ["run", "a ${b}", "c d", "${HOME}"]
    assert config.approvals.timeout == 500
    assert config.rules[0].when.arguments == {"total": {"$lte": 500}, "code": "500"}


def test_paths_and_private_values_are_resolved(load, tmp_path, monkeypatch):
    monkeypatch.setenv("EMAIL", "guest@example.com")
    (tmp_path / "card.txt").write_text("007123\r\n", encoding="utf-16", newline="")
    config = load("tape: t.db\nservices: {s: {command: s, pin: p}}\nprivate: {a: {env: EMAIL}, b: {file: card.txt}}")
    service = config.services["s"]
    assert (config.tape, service.cwd, service.pin) == (str(tmp_path / "t.db"), str(tmp_path), str(tmp_path / "p"))
    assert [private.value for private in config.private.values()] == ["guest@example.com", "007123"]
    assert load("tape: postgresql://db/tape").tape == "postgresql://db/tape"


def test_reading_a_tape_needs_no_secrets(load):
    text = """
services: {s: {url: "${UNSET}", headers: {A: "${UNSET}"}}}
private: {a: {env: UNSET}, b: {file: gone}, c: {value: "${UNSET}"}, d: {value: kept-value}}
approvals: {timeout: "${UNSET}"}
"""
    config = load(text, secrets=False)
    assert (list(config.private), list(config.services), config.approvals.timeout) == (["d"], ["s"], 50)
    with pytest.raises(SetupError, match="tape uses UNSET"):
        load("tape: ${UNSET}/t.db", secrets=False)


ERRORS = {
    "rules:\n- tool: a\n  acton: deny": "3: rules[0] has the unknown key 'acton'. Did you mean 'action'?",
    "default: ask\nDefault: deny": "2: the file repeats the key 'default' from line 1.",
    "novel: 1\nversion: 3": "2: this file has version 3, from a newer release.",
    "default: dney": "1: default must be one of: allow, ask, deny. Did you mean 'deny'?",
    "approvals: {timeout: hunter2}": "1: approvals.timeout must be a number",
    "approvals: {timeout: -1}": "1: approvals.timeout must be at least 0.",
    "rules: [{tool: a}]": "1: rules[0] needs a value for 'action'.",
    "rules:\n- action: allow\n  tool:": "3: rules[0].tool is empty.",
    "rules:\n- action: allow\n  when:\n    arguments:": "3: rules[0].when is empty.",
    "flows: [{from: crm., action: deny}]": "1: flows[0].from has 'crm.', with a full-width letter or a final mark.",
    "flows: [{to: \uff43rm, action: deny}]": "1: flows[0].to has '\uff43rm', with a full-width letter",
    "version: 2\nrules:\n- action: allow\n  after:": "4: rules[0].after is empty.",
    "version: 2\nrules: [{action: allow, limit: 1, per: 0}]": "2: rules[0].per is 0, so the limit would never be",
    "redact: {kinds: {health: no}}\nflows: [{kinds: health, action: deny}]": "2: flows[0].kinds has 'health', which re",
    "rules:\n- action: deny\n  tool: a, b": "3: rules[0].tool must be one name, or a list",
    "rules:\n- action: deny\n  tool: “a”": "3: rules[0].tool starts with a curly quote.",
    "rules:\n- action: deny\n  when:\n    arguments:\n      n: {$gtt: 1}": "5: rules[0].when.arguments.n has the unkn",
    "rules: [{action: deny, when: {arguments: {refund:false}}}]": "1: rules[0].when.arguments has a key with no value",
    "rules: [{action: deny, when: {arguments: {n: {$gt: 1,000}}}}]": "1: rules[0].when.arguments.n has a key with no",
    "rules: [{action: deny, when: {arguments: {/a/b: 1}}}]": "1: rules[0].when.arguments./a/b is a pointer",
    "rules: [{action: hide, limit: 1}]": "1: rules[0] cannot hide a tool for only some calls.",
    "rules: [{action: ask, when: {terms: {total: 1}}}]": "1: rules[0].when.terms.total is a term that no tool declares",
    "faults: [{tool: a, times: 1}]": "1: faults[0] has no effect.",
    "redact: {hide_from_agent: {crad: []}}": "1: redact.hide_from_agent.crad is not a kind of detected value. Did you",
    "redact:\n  patterns:\n    badge: '('": "3: redact.patterns.badge",
    "services: {s: {command: a, url: 'http://hunter2'}}": "1: services.s needs exactly one of",
    "services: {../s: {command: a}}": "1: services.../s needs a name",
    "services: {s: {url: 'u:hunter2@host'}}": "1: services.s.url must be a URL",
    "services: {s: {command: 'a \"hunter2'}}": "1: services.s.command has a quote that is not closed.",
    'services: {s: {url: "http://h", headers: {A: "hunter2\\nB: c"}}}': "1: services.s.headers.A holds a line break",
    "services: {s: {url: 'http://h', headers: {A: a, hunter2}}}": "1: services.s.headers has a key with no value.",
    "services:\n  s:\n    url: http://hunter2/${UNSET}": "3: services.s.url uses UNSET, which is not set.",
    "private: {p: {value: 1 Main St, hunter2}}": "1: private.p has an unknown key. Put quotes",
    "private: {p: {value: '${A:hunter2}'}}": "1: private.p.value has a ${ that is not ${NAME}",
    "redact:\n  fields: passport_no, pin": "2: redact.fields must be one name, or a list",
    "services: {s: {url: 'http://h', headers: {A: null}}}": "1: services.s.headers has a key with no value.",
    "```yaml\ndefault: ask\n```": "1: this is a Markdown fence.",
    "private:\n  p: {value: hunter2}\n  pin: {value: 12}": "3: private.pin is too short",
    "private: {p: hunter2}": "1: private.p must be a mapping",
    "private: {p: {env: hunter2}}": "1: private.p.env names a variable, which is not set.",
    "private: {p: {env: UNSET}}": "1: private.p.env names UNSET, which is not set.",
    "private: {p: {file: hunter2}}": "1: private.p.file names a file that is missing",
    "private: {p: {env: A, value: hunter2}}": "1: private.p needs exactly one of env, file and value.",
    "private: {p: {value: hunter2, fill: {t: email}}}": "1: private.p.fill.t must be a JSON Pointer",
    TWO + "private: {p: {value: hunter2, send_to: [pay]}}": "2: private.p.send_to must name the service too",
    TWO + "private: {p: {value: hunter2, send_to: ['*/pay']}}": "2: private.p.send_to names the service '*'",
    TWO + "private: {p: {value: hunter2, fill: {c/pay: /a}}}": "2: private.p.fill names the service 'c'",
}


@pytest.mark.parametrize("text", ERRORS, ids=range(len(ERRORS)))
def test_an_error_names_its_line_and_no_value(load, tmp_path, text):
    with pytest.raises(SetupError) as caught:
        load(text)
    error = str(caught.value).removeprefix(f"{tmp_path / 'c.yaml'}:")
    assert error.startswith(ERRORS[text])
    assert "\n" not in error and "hunter2" not in error


def test_the_schema_takes_what_the_reader_takes(tmp_path):
    schema = json_schema(Config)
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    (tmp_path / "lenient.yaml").write_text(LENIENT)
    for file in (SHIPPED / "hotel.yaml", SHIPPED / "example.yaml", tmp_path / "lenient.yaml"):
        assert load_config(file).rules
        validator.validate(read_document(file).value)
    for wrong in ({"rules": [{"acton": "deny"}]}, {"default": "never"}, {"approvals": {"timeout": "soon"}}):
        assert not validator.is_valid(wrong)


def test_the_example_shows_every_key():
    example = SHIPPED / "example.yaml"
    shown = {part for path in read_document(example).source.lines for part in path}
    keys = {key for section in msgspec.json.schema(Config)["$defs"].values() for key in section["properties"]}
    assert {key for key in keys - shown if f"{{{key}: " not in example.read_text()} == set()


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("private:\n  a: {value: long enough}\n  a.b: {value: x}\n", "3: private.a.b is too short"),
        ("redact:\n  patterns:\n    a: x\n    a-b: '('\n", "4: redact.patterns.a-b is not a valid pattern"),
        ("redact:\n  allow: []\n  fields: ['-']\n", "3: redact.fields has '-'"),
        ("plugins:\n  - a.py\n  - ''\n", "3: plugins[1] is empty"),
    ],
)
def test_a_problem_is_reported_at_the_line_of_its_path(tmp_path, text, start):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(SetupError) as error:
        load_config(tmp_path / "c.yaml")
    assert str(error.value).startswith(f"{tmp_path / 'c.yaml'}:{start}")
