"""Records as admin pages, databases and cloud APIs lay them out, where a value stands apart from its label."""

import json
import pprint

import pytest
import yaml

from tests.proxy.privacy.helpers import redactor, shape

ROWS = [
    ["1", "Marlies Fertig", "Hirschfelder Weg 765", "1984-07-07", "QCP1PY05PD2Z", "L91792603", "gold"],
    ["2", "米山太郎", "久留米市 65-16-52", "2002-07-14", "HRL6RD79ZP0A", "L19338354", "silver"],
]
HEADER = ["id", "full_name", "street_address", "birth_date", "password", "loyalty_ref", "plan"]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
COLUMNS = [{"name": name, "type": "text"} for name in HEADER]
PAIRS = [pair for record in RECORDS for pair in record.items()]


def page(th="<th>{}</th>", td="<td>{}</td>", before="", extra=("", ""), end="</tr>"):
    rows = "".join(f"<tr>{extra[1]}{''.join(map(td.format, row))}{end}\n" for row in ROWS)
    return f"<table>{before}<tr>{extra[0]}{''.join(map(th.format, HEADER))}{end}\n{rows}</table>"


def typed(key, **others):
    return [{name: {**others, key: value} for name, value in record.items()} for record in RECORDS]


def typed_rows(key, rows=ROWS):
    return [[{key: value} for value in row] for row in rows]


LAYOUTS = {
    "plain table": page(),
    "links in the header": page(th='<th>\n  <a href="?sort=1">{}</a>\n</th>'),
    "sort marks": page(th="<th><a>{}&nbsp;▼</a></th>"),
    "markup in cells": page(td='<td><a href="/1"><b>{}</b></a> <img src="i.png"></td>'),
    "check boxes": page(extra=('<th><input type="checkbox"></th>', '<td><input type="checkbox" /></td>')),
    "a column that is no label": page(extra=("<th>2024 €</th>", "<td>3</td>")),
    "a title": page(before='<colgroup><col span="2"></colgroup><tr><th colspan="7">Report</th></tr>'),
    "capitals and no closing tags": page(th="<TH>{}", td="<TD>{}", end=""),
    "key and value elements": "".join(f"<Tag><Key>{name}</Key><Value>{value}</Value></Tag>" for name, value in PAIRS),
    "headings beside values": "".join(f"<tr><th>{name}:</th><td><b>{value}</b></td></tr>" for name, value in PAIRS),
    "a description list": "".join(f"<dt>{name}</dt>\n<dd>{value}</dd>" for name, value in PAIRS),
    "rows of pairs": {"columns": ["id", "field", "val"], "rows": [[1, *pair] for pair in PAIRS]},
    "pairs in CSV": "id,meta_key,meta_value\n" + "".join(f"1,{name},{value}\n" for name, value in PAIRS),
    "arrays in a row": {"columns": HEADER, "rows": [list(zip(*ROWS, strict=True))]},
    "numbered pairs": {
        f"Attributes.entry.{index}.{part}": text
        for index, pair in enumerate(PAIRS)
        for part, text in zip(["Name", "Value.StringValue"], pair, strict=True)
    },
    "DynamoDB": {"Items": typed("S")},
    "DynamoDB's single items": [{"Item": item} for item in typed("S")],
    "Firestore": {"documents": [{"fields": fields} for fields in typed("stringValue")]},
    "SQS": [{"MessageAttributes": fields} for fields in typed("StringValue", DataType="String")],
    "OpenTelemetry": [[{"key": name, "value": value} for name, value in row.items()] for row in typed("stringValue")],
    "a data frame by column": {name: dict(enumerate(cells)) for name, *cells in zip(HEADER, *ROWS, strict=True)},
    "lists of pairs": [list(record.items()) for record in RECORDS],
    "columns and rows printed apart": f"Columns: {HEADER}\nRows: {list(map(tuple, ROWS))}",
    "a tuple on each line": "\n".join(str(tuple(row)) for row in (HEADER, *ROWS)),
    "CSV with blank lines": "\n".join([",".join(HEADER), ",".join(ROWS[0]), "", ",".join(ROWS[1])]),
    "full-width commas": "\n".join(map("，".join, (HEADER, *ROWS))),
    "Ruby": "{" + ", ".join(f':{name}=>"{value}"' for name, value in PAIRS) + "}",
    "PHP": "".join(f"[{name}] => {value}\n" for name, value in PAIRS),
    "a nested form": "&".join(f"user%5B{name}%5D={value.replace(' ', '+')}" for name, value in PAIRS),
    "lenticular brackets": "".join(f"【{name}】{value}\n" for name, value in PAIRS),
    "bold labels in HTML": "".join(f"<p><b>{name}:</b> {value}</p>" for name, value in PAIRS),
    "node-postgres": {"fields": COLUMNS, "rows": ROWS},
    "Snowflake's driver": {"data": {"rowtype": COLUMNS, "rowset": ROWS}},
    "Snowflake's API": {"resultSetMetaData": {"rowType": COLUMNS}, "data": ROWS},
    "BigQuery": {"schema": {"fields": COLUMNS}, "rows": [{"f": row} for row in typed_rows("v")]},
    "RDS Data": {"columnMetadata": COLUMNS, "records": typed_rows("stringValue")},
    "Athena": {"ResultSet": {"Rows": [{"Data": row} for row in typed_rows("VarCharValue", [HEADER, *ROWS])]}},
}


def stored(value):
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return redactor(redact={"fields": ["loyalty_ref"]}).text(text)


@pytest.mark.parametrize("as_string", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_personal_values_go_and_the_others_stay(layout, as_string):
    value = LAYOUTS[layout]
    if as_string:
        value = {"text": value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}
    text = stored(value)
    assert [cell for row in ROWS for cell in row[1:-1] if cell in text] == []
    assert "gold" in text
    assert "silver" in text
    if not isinstance(value, str):
        json.loads(text)


@pytest.mark.parametrize("write", [yaml.safe_dump, lambda data: pprint.pformat(data, width=40)])
def test_a_value_that_is_escaped_or_broken_over_lines_goes(write):
    data = [
        {"氏名": "米山太郎", "street": "87921 Turner Course\nTinaberg, MT 59568", "email": "a@b.co", "plan": "gold"}
    ]
    left = shape(stored(write(data)))
    assert "<name>" in left
    assert "gold" in left
    assert [word for word in ("Turner", "Tinaberg", "59568") if word in left] == []


def test_a_table_of_things_stays():
    text = page(th="<th><a>{}</a></th>")
    for personal, plain in zip(HEADER[1:-1], ["title", "venue", "released", "sku", "batch"], strict=True):
        text = text.replace(personal, plain)
    assert stored(text) == text


def test_a_table_in_a_cell_is_read():
    assert "QCP1PY05PD2Z" not in stored(f"<table><tr><td>Menu</td><td><div>{page()}</div></td></tr></table>")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a.1.Name=password&a.1.Value=QCP1PY05PD2Z&n=1", "a.1.Name=password&a.1.Value=<secret>&n=1"),
        ('{"max(dob)": "1984-07-07", "count(dob)": 19840707}', '{"max(dob)": "<birth_date>", "count(dob)": 19840707}'),
        (
            '{"item": {"full_name": "Bo Li", "email": "a@b.co"}}',
            '{"item": {"full_name": "<name>", "email": "<email>"}}',
        ),
        ('{"item": {"full_name": "Big Mug", "price": 3}}', '{"item": {"full_name": "Big Mug", "price": 3}}'),
        ('{"BIRTHDT": "1984-07-07"}', '{"BIRTHDT": "<birth_date>"}'),
        ('{"passport_no": "CFGHRPVLK"}', '{"passport_no": "<passport>"}'),
        ('{"passport": "SUBMITTED"}', '{"passport": "SUBMITTED"}'),
        ('{"地址": "庞街6号", "x": "送到庞街6号吧"}', '{"地址": "<address>", "x": "送到<address>吧"}'),
    ],
)
def test_labels_and_values_in_rarer_spellings(text, expected):
    assert shape(stored(text)) == expected
