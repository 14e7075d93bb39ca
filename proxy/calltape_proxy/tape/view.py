"""The `calls` view, for people who query the tape with SQL. A migration that changes it drops and makes it again."""

_CALLS = """
CREATE VIEW calls AS
SELECT c.session, s.label, s.service, s.origin, c.seq, c.name, c.class, c.outcome, {started} AS started,
       c.duration_ms, c.sent, {arguments} AS arguments, {result} AS result, c.details
FROM call_records c
JOIN sessions s ON s.id = c.session
LEFT JOIN messages q ON q.session = c.session AND q.n = c.request
LEFT JOIN bodies qb ON qb.digest = q.shared
LEFT JOIN messages r ON r.session = c.session AND r.n = c.reply
LEFT JOIN bodies rb ON rb.digest = r.shared
"""


def calls_view(dialect: str) -> str:
    request, reply = "(q.body || coalesce(qb.text, ''))", "(r.body || coalesce(rb.text, ''))"
    if dialect == "sqlite":
        return _CALLS.format(
            started="strftime('%Y-%m-%dT%H:%M:%fZ', c.started, 'unixepoch')",
            arguments=f"CASE WHEN json_valid({request}) THEN json_extract({request}, '$.params.arguments') END",
            result=f"CASE WHEN json_valid({reply}) THEN json_extract({reply}, '$.result') END",
        )
    return _CALLS.format(
        started="to_timestamp(c.started)",
        arguments=f"CAST({request} AS json) -> 'params' -> 'arguments'",
        result=f"CAST({reply} AS json) -> 'result'",
    )
