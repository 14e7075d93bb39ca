"""The files that are made from the code. `make generated` writes them, and a test keeps them current."""

import json

from sqlalchemy import create_engine

from calltape.cli.commands import COMMANDS
from calltape.cli.main import EXIT_STATUS, parser_for
from calltape_proxy.config.json_schemas import json_schema
from calltape_proxy.config.profile import Profile
from calltape_proxy.config.schema import Config
from calltape_proxy.tape import schema
from calltape_replay.evals.dataset import WrittenCase, WrittenDataset
from calltape_replay.scenario.format import Scenario
from tests.support.processes import ROOT

SCHEMAS = {"config": Config, "scenario": Scenario, "dataset": list[WrittenCase] | WrittenDataset, "profile": Profile}
SHARED = {"target": "TARGET", "about the target": "TARGET", "listener": "LISTENER", "filters": "FILTERS"}
OPENING = f"""\
# Commands

<!-- Written by `make generated`. -->

Options may come before or after a command's arguments, and everything after `--` is a service's command. Every command
takes `--tape` and `--config`. {EXIT_STATUS}
"""


def _table(actions):
    rows = []
    for action in actions:
        value = action.metavar or (action.choices and "|".join(action.choices)) or action.dest.upper()
        name = " ".join([", ".join(action.option_strings), "" if action.nargs == 0 else value]).strip()
        rows.append(f"| `{name}` | {action.help or ''} |".replace(value, value.replace("|", "\\|")))
    return "\n".join(["| Argument | Meaning |", "|---|---|", *rows]) + "\n"


def commands_page():
    sections, shared = [], {}
    for name, (_, summary) in COMMANDS.items():
        parser, own, takes = parser_for(name), [], {}
        for group in parser._action_groups:
            actions = [action for action in group._group_actions if action.dest not in ("help", "tape", "config")]
            if title := SHARED.get(group.title):
                takes[f"[{title}](#{title.lower()})"] = None
                shared.setdefault(title, {}).update((action.dest, action) for action in actions)
            else:
                own += actions
        example = "\n".join(line.strip() for line in parser.epilog.splitlines()[1:])
        also = f" It takes {' and '.join(takes)} options." if takes else ""
        sections += [f"## {name}\n", f"{summary}.{also}\n", f"```sh\n{example}\n```\n", *([_table(own)] if own else [])]
    for title, actions in shared.items():
        sections += [f"## {title}\n", _table(actions.values())]
    return "\n".join([OPENING, *sections])


def sqlite_schema():
    """What `schema.create` makes on SQLite, so that a proxy can make a tape without SQLAlchemy."""
    with create_engine("sqlite://").begin() as connection:
        schema.create(connection)
        made = connection.exec_driver_sql(
            "SELECT sql FROM sqlite_master WHERE name NOT LIKE 'sqlite%' ORDER BY type <> 'table', type, name"
        )
        statements = ["\n".join(map(str.rstrip, sql.splitlines())) for sql in made.scalars()]
    statements.append(f"INSERT INTO alembic_version VALUES ('{schema.REVISION}')")
    return "-- Written by `make generated`, from schema.py.\n" + ";\n\n".join(statements) + ";\n"


def files():
    schemas = {
        f"config/schemas/{name}.json": json.dumps(json_schema(kind), indent=1) + "\n" for name, kind in SCHEMAS.items()
    }
    return {**schemas, "docs/commands.md": commands_page(), "proxy/calltape_proxy/tape/schema.sql": sqlite_schema()}


if __name__ == "__main__":
    for name, text in files().items():
        (ROOT / name).parent.mkdir(exist_ok=True)
        (ROOT / name).write_text(text)
