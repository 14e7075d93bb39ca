"""Values that an attribute or a `<label>` names: the controls of HTML forms, and named elements in XML."""

import json
import subprocess
import sys
import time

import pytest

from tests.proxy.privacy.helpers import redactor, shape

STREET = "90996 Theresa Cape"
MANY = 'class="wide" maxlength="99" tabindex="2" data-x="a>b" required'
EMBEDDINGS = {
    "text": lambda text: text,
    "JSON": lambda text: json.dumps({"page": text}),
    "JSON with escaped tags": lambda text: json.dumps({"page": text}).replace("<", "\\u003c").replace(">", "\\u003e"),
    "JSON in JSON": lambda text: json.dumps({"text": json.dumps({"page": text})}),
    "JSON amid text": lambda text: "Got " + json.dumps({"page": text}),
}


@pytest.mark.parametrize("embedding", EMBEDDINGS)
@pytest.mark.parametrize(
    ("markup", "value", "kind"),
    [
        ('<input name="address" value="@">', STREET, "address"),
        (f'<input value="@" {MANY} name="address" placeholder="1 Main Street" />', STREET, "address"),
        ("<INPUT\nNAME = 'address'\nVALUE = '@'>", STREET, "address"),
        ("<input name=dob required value=@>", "1965-10-21", "birth_date"),
        ("<input name=dob value=@/>", "10/21/1965", "birth_date"),
        ('<input type="hidden" name="dob" value="@">', "1965-10-21", "birth_date"),
        ('<input id="id_address" name="f1" value="@">', STREET, "address"),
        ('<label for="f1"><b>Date of birth</b> *</label><input id="f1" value="@">', "1965-10-21", "birth_date"),
        ('<input id="f1" value="@"><label for="f1">地址：</label>', STREET, "address"),
        ('<label>Address <input name="f1" value="@"></label>', STREET, "address"),
        ('<label>Address</label><div><input name="f1" value="@"></div>', STREET, "address"),
        ('<input aria-label="Address" value="@">', STREET, "address"),
        (f'<textarea {MANY} name="address">\n@\n</textarea>', f"{STREET}\nWest Robert, ND 15940", "address"),
        ('<select name="diagnosis"><option>Flu<option value="7" selected>@</select>', "Asthma", "health"),
        ('<input type="radio" name="diagnosis" value="@" checked>', "Asthma", "health"),
        ('<input name="last_name" value="@">', "O&#39;Br&iacute;en", "name"),
        ('<input name="user[name]" value="@">', "Xiomara Quenneville", "name"),
        ('<input name="user[phones][0]" value="@">', "3838016613", "phone"),
        ('<input name="form-0-phone" value="@">', "3838016613", "phone"),
        ('<input name="form-0-name" value="@"><input name="form-0-address">', "Xiomara Quenneville", "name"),
        ('<form><p><input name="name" value="@"></p><p><input name="billing[address]"></form>', "Xiomara Oyo", "name"),
        (f"<input type=password name=password {MANY} value=@>", "QCP1PY05PD2Z", "secret"),
        ('<input name="loyalty_ref" value="@">', "gold-17", "loyalty_ref"),
        (f'<field {MANY} name="address">@</field>', STREET, "address"),
        (f'<property value="@" {MANY} name="dob"/>', "1965-10-21", "birth_date"),
        ('<meta name="dob" content="@">', "1965-10-21", "birth_date"),
        ('<meta property="og:street-address" content="@">', STREET, "address"),
    ],
)
def test_a_named_value_goes_and_the_markup_stays(markup, value, kind, embedding):
    embed = EMBEDDINGS[embedding]
    stored = redactor(redact={"fields": ["loyalty_ref"]}).text(embed(markup.replace("@", value)))
    assert shape(stored.replace("\\u003c", "<").replace("\\u003e", ">")).replace(f"<{kind}>", "@") == (
        embed(markup).replace("\\u003c", "<").replace("\\u003e", ">")
    )


@pytest.mark.parametrize(
    "markup",
    [
        f'<input type="submit" {MANY} name="diagnosis" value="Add Diagnosis">',
        '<input name="address" placeholder="12 Main Street" value="">',
        f'<input type="hidden" name="csrf_token" {MANY} value="k3Jd8sLq0PzX7vBn">',
        '<meta name="csrf-token" content="k3Jd8sLq0PzX7vBn">',
        '<input name="diagnosis" value="{{ form.diagnosis }}">',
        f'<input type="checkbox" {MANY} name="allergies" value="on" checked>',
        f'<input type="radio" {MANY} name="diagnosis" value="Asthma">',
        '<select name="diagnosis"><option value="" selected>Choose one<option>Asthma</select>',
        '<form><input name="name" value="Blue Widget"></form><form><input name="address"></form>',
        '<input name="product[name]" value="Blue Widget"><input name="address">',
        '<label for="a">Diagnosis</label><input id="b" value="Blue Widget">',
    ],
)
def test_what_is_no_ones_data_stays(markup):
    assert redactor().text(markup) == markup


def test_a_value_in_a_form_is_followed_as_it_reads():
    tape = redactor()
    tape.text('<input name="full_name" value="Se&aacute;n O&#39;Brien">')
    assert shape(tape.text("About Seán O'Brien")) == "About <name>"


@pytest.mark.parametrize("piece", ['<input a="', "<input name=a[b][c] value=1>", "<label>x", " a='", "<a name=x>"])
def test_broken_forms_take_linear_time(piece):
    def seconds(count):
        start = time.process_time()
        redactor().text("<input name=dob> <input " + piece * count)
        return time.process_time() - start

    assert seconds(16000) < 24 * seconds(2000) + 0.2


def test_plain_json_does_not_load_the_reader_of_forms():
    script = (
        "import sys; from tests.proxy.privacy.helpers import redactor;"
        "assert redactor().redact({'dob': '1965-10-21'}).changed;"
        "assert 'calltape_proxy.values.forms' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
