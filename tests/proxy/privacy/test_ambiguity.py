"""Where a label alone does not decide: lone names, secrets in source code, and codes that look like phones."""

import json

import pytest

from tests.bench.people import Fresh
from tests.proxy.privacy.helpers import redactor, shape

REDACT = Fresh()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"name": "Peter Chalmers"}', '{"name": "<name>"}'),
        ('{"name": "Dr. Zephyr Garcia"}', '{"name": "<name>"}'),
        ('{"name": "Jos\\u00e9 da Luz"}', '{"name": "<name>"}'),
        ('{"name": "陳怡君"}', '{"name": "<name>"}'),
        ('{"name": "\\u9673\\u6021\\u541b"}', '{"name": "<name>"}'),
        ('{"approved_by": "Maria Costa"}', '{"approved_by": "<name>"}'),
        ('{"account_name": "Maria Costa"}', '{"account_name": "<name>"}'),
        ("id,name\n" + "1,Mug\n" * 5 + "2,Maria Costa", "id,name\n" + "1,Mug\n" * 5 + "2,<name>"),
        ('{"name": "Maria Costa", "phone": "1", "quantity": 4}', '{"name": "<name>", "phone": "1", "quantity": 4}'),
        ('{"account": "31926819", "sort_code": "601613"}', '{"account": "<bank_account>", "sort_code": "601613"}'),
        ('{"dob": "7-Jul-84", "tin": "X48213957"}', '{"dob": "<birth_date>", "tin": "<national_id>"}'),
        ('{"id_card_no": "X48213957"}', '{"id_card_no": "<national_id>"}'),
        ('{"Date_of_Birth__c": "1984-07-07"}', '{"Date_of_Birth__c": "<birth_date>"}'),
        ('{"diagnosisName": "Asthma"}', '{"diagnosisName": "<health>"}'),
        ("password: ^3Kx(9a&b_Q\nuser: ann", "password: <secret>\nuser: ann"),
        ("connect(password=aB3xK9zQ2)", "connect(password=<secret>)"),
        ('{"password": "correct horse battery staple"}', '{"password": "<secret>"}'),
        ('{"form.password": "sunshine"}', '{"form.password": "<secret>"}'),
        ("Use acme_sk_live_9fK2mQ7xLp0ZrT5vBn8W now", "Use <secret> now"),
        ("password = open_sesame", "password = <secret>"),
        ("psql --password hunter2! -u 1000:1000", "psql --password <secret> -u 1000:1000"),
        ("curl -u ann:s3cret --page-token abc123", "curl -u ann:<secret> --page-token abc123"),
        ('<add key="MailPassword" value="sunshine"/>', '<add key="MailPassword" value="<secret>"/>'),
        ('{"address": {"l1": "Keizersgracht 126", "n": "NL"}}', '{"address": {"l1": "<address>", "n": "NL"}}'),
        ('{"owner": {"name": "Abe604 Zed12"}}', '{"owner": {"name": "<name>"}}'),
        ("Passwort = %1OU)Erha6\nPassport # = A95597297", "Passwort = <secret>\nPassport # = <passport>"),
        (
            "BEGIN:VCARD\r\nFN:Bo Li\r\nN:Li;Bo;;;\r\nADR;TYPE=home:;;22 Cedar Court;Porto;;4000;PT\r\n",
            "BEGIN:VCARD\r\nFN:<name>\r\nN:<name>;<name>;;;\r\nADR;TYPE=home:;;<address>;<address>;;<address>;PT\r\n",
        ),
        ("Order 12: 415-555-0134", "Order 12: <phone>"),
        ("sku,contact\n012-345-6789,415-555-0134", "sku,contact\n012-345-6789,<phone>"),
    ],
)
def test_a_value_that_shows_what_it_is_goes(text, expected):
    assert shape(REDACT(text)) == expected


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "Blue Widget"}',
        '{"name": "Grace Period"}',
        '{"name": "黃瓜"}',
        '{"name": "Granny Smith", "price": 3}',
        '{"hotel": {"name": "Maria Cristina"}, "city_name": "Maria Alm"}',
        '{"author": "Maria Costa", "version": "1.0.0"}',
        '{"document_number": "INV-4821395", "account": "31926819"}',
        "firstName=Ad\nlastName=Soyad\naddress=Adres\ntelephone=Telefon",
        "SKU 012-345-6789, part no. 100-200-3000 and AB-415-555-0134",
        '{"partNumber": "415-555-0134", "tracking": "0123 456 789"}',
        "match token { Token::ZeroOrMore => 1 }",
        "Skipping token=Token{a64f992 u0}",
        'fmt.Print("Enter Password: ")\n\tstate := "raw"',
        'url = url + "&token=" + bridgeToken + "&n=1"',
        "type Form struct {\n\tPassword      string\n\tConfirmation  string\n}",
        "INSERT INTO keys (id, token) VALUES ($1, $10)",
        "user.hashed_password = updated_password_hash\nsend(token=reset_token\n",
        "unlock_url(@user, unlock_token: @token)",
        "export DB_PASSWORD=\"$(openssl rand -hex 16)\"; secret_key = '<%= SecureRandom.hex(64) %>'",
        '{"error.bad_credentials": "Invalid username or password.", "form.login.password": "Kata Sandi"}',
        '"cookie": ["cookie@0.7.2", "", {}, "sha512-yki5XnKuf750l50uGTllt6kKILY4nQ1eNIQatoXEByZ5dWgnKqbnqmTr=="]',
        "image: nextcloud\n- MYSQL_DATABASE=nextcloud\n- MYSQL_PASSWORD=nextcloud",
        "Pass --password followed by it, or --token $TOKEN_1",
        '{"key": "app-9fK2mQ7xLp0ZrT5vBn8W:shirt-size"}',
        "exports.SOCKS5_AUTH = exports.Socks4Response = void 0;\nconst deDupeByKey = shouldDeDupeByKey;",
        "if auth:\n    username, password = proxy_auth",
        '{"InteractionAuthToken": ".interactionauthtoken", "contributors": [{"name": "Maria Costa"}]}',
        "install gir1.2-secret-1:amd64",
        '<a accesskey="z">',
        '{"id": "key_9fK2mQ7xLp0ZrT5vBn8W", "url": "/keys/key_9fK2mQ7xLp0ZrT5vBn8W", "of": "tok_9fK2mQ7xLp0ZrT5vBn8X"}',
    ],
)
def test_a_thing_a_code_or_source_code_stays(text):
    assert REDACT(text) == text


@pytest.mark.parametrize(
    ("header", "value", "plain"),
    [
        ("X-Customer-Name", "Marlies%20Fertig", "Marlies Fertig"),
        ("X-Full-Name", "%E7%8E%8B%E5%B0%8F%E6%98%8E", "王小明"),
        ("X-Full-Name", "=?UTF-8?B?546L5bCP5piO?=", "王小明"),
    ],
)
def test_an_encoded_name_in_a_header_goes_and_is_followed(header, value, plain):
    tape = redactor()
    ((_, stored),) = json.loads(tape.head("GET / HTTP/1.1", [(header, value)]).text)["headers"]
    assert shape(stored) == "<name>"
    assert tape.text(plain) == stored


@pytest.mark.parametrize(
    "text",
    [
        {"title": "iPhone", "name": "Case", "image": "a.png", "cuisine": "Thai"},
        {"name": "Soup", "steps": "Pour the stock into a pan, then stir it well"},
        {"name": "Chapter One", "body": "It was then that John Grady rode south"},
    ],
)
def test_ordinary_json_is_not_read_for_its_structure(text):
    assert not redactor().scanner.may_teach(json.dumps(text).encode())
