-- Written by `make generated`, from schema.py.
CREATE TABLE alembic_version (version_num VARCHAR(32) NOT NULL PRIMARY KEY);

CREATE TABLE bodies (
	digest TEXT NOT NULL,
	text TEXT NOT NULL,
	PRIMARY KEY (digest)
);

CREATE TABLE call_records (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	session TEXT NOT NULL,
	seq INTEGER NOT NULL,
	name TEXT NOT NULL,
	class TEXT NOT NULL,
	outcome TEXT NOT NULL,
	started DOUBLE NOT NULL,
	duration_ms DOUBLE,
	sent BOOLEAN NOT NULL,
	request INTEGER NOT NULL,
	reply INTEGER,
	fingerprint TEXT,
	details TEXT,
	seal TEXT NOT NULL
);

CREATE TABLE facts (
	name TEXT NOT NULL,
	value TEXT NOT NULL,
	PRIMARY KEY (name)
);

CREATE TABLE grants (
	id TEXT NOT NULL,
	service TEXT NOT NULL,
	tool TEXT NOT NULL,
	session TEXT,
	"by" TEXT NOT NULL,
	at DOUBLE NOT NULL,
	seal TEXT NOT NULL,
	identity TEXT,
	task TEXT,
	PRIMARY KEY (id)
);

CREATE TABLE holds (
	id TEXT NOT NULL,
	session TEXT NOT NULL,
	seq INTEGER NOT NULL,
	expires DOUBLE NOT NULL,
	alive DOUBLE NOT NULL,
	question BLOB NOT NULL,
	answer BLOB,
	process TEXT,
	taken BOOLEAN,
	receipt BLOB,
	PRIMARY KEY (id)
);

CREATE TABLE index_blocks (
	last INTEGER NOT NULL,
	first BIGINT NOT NULL,
	has_holds BOOLEAN NOT NULL,
	phrases TEXT NOT NULL,
	words TEXT NOT NULL,
	PRIMARY KEY (last)
);

CREATE TABLE index_counts (
	block BIGINT NOT NULL,
	tool TEXT NOT NULL,
	outcome TEXT NOT NULL,
	calls INTEGER NOT NULL,
	durations TEXT NOT NULL,
	PRIMARY KEY (block, tool, outcome)
);

CREATE TABLE index_tools (
	id TEXT NOT NULL,
	origin TEXT NOT NULL,
	service TEXT NOT NULL,
	identity TEXT,
	name TEXT NOT NULL,
	class TEXT NOT NULL,
	outcomes TEXT NOT NULL,
	durations TEXT NOT NULL,
	PRIMARY KEY (id)
);

CREATE TABLE index_watched (
	block BIGINT NOT NULL,
	call BIGINT NOT NULL,
	seal TEXT NOT NULL,
	PRIMARY KEY (block, call)
);

CREATE TABLE learned (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	session TEXT NOT NULL,
	at DOUBLE NOT NULL,
	digest TEXT NOT NULL,
	source BLOB NOT NULL,
	value BLOB
);

CREATE TABLE messages (
	session TEXT NOT NULL,
	n INTEGER NOT NULL,
	at DOUBLE NOT NULL,
	direction TEXT NOT NULL,
	kind TEXT NOT NULL,
	method TEXT,
	call INTEGER,
	answers INTEGER,
	delivery TEXT NOT NULL,
	body TEXT NOT NULL,
	shared TEXT,
	service_body TEXT,
	head TEXT,
	notes TEXT,
	chain TEXT NOT NULL,
	PRIMARY KEY (session, n)
);

CREATE TABLE remnants (
	session TEXT NOT NULL,
	chain TEXT NOT NULL,
	messages INTEGER NOT NULL,
	calls INTEGER NOT NULL,
	seal TEXT NOT NULL,
	PRIMARY KEY (session)
);

CREATE TABLE reports (
	id TEXT NOT NULL,
	kind TEXT NOT NULL,
	at DOUBLE NOT NULL,
	summary TEXT NOT NULL,
	body TEXT NOT NULL,
	PRIMARY KEY (id)
);

CREATE TABLE sessions (
	id TEXT NOT NULL,
	label TEXT,
	service TEXT NOT NULL,
	origin TEXT NOT NULL,
	protocol TEXT NOT NULL,
	target TEXT NOT NULL,
	client TEXT,
	started DOUBLE NOT NULL,
	active DOUBLE NOT NULL,
	ended DOUBLE,
	calls INTEGER NOT NULL,
	messages INTEGER NOT NULL,
	chain TEXT NOT NULL,
	seal TEXT NOT NULL,
	identity TEXT,
	task TEXT,
	task_key TEXT,
	conversation TEXT,
	PRIMARY KEY (id)
);

CREATE TABLE task_state (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	task TEXT NOT NULL,
	name TEXT NOT NULL,
	at DOUBLE NOT NULL,
	value BLOB,
	seal TEXT NOT NULL
);

CREATE TABLE upkeep (
	id INTEGER NOT NULL,
	at DOUBLE NOT NULL,
	action TEXT NOT NULL,
	detail TEXT NOT NULL,
	seal TEXT NOT NULL,
	PRIMARY KEY (id)
);

CREATE INDEX calls_by_fingerprint ON call_records (fingerprint, started) WHERE fingerprint IS NOT NULL;

CREATE UNIQUE INDEX calls_by_session ON call_records (session, seq);

CREATE INDEX learned_by_digest ON learned (digest);

CREATE INDEX learned_by_session ON learned (session);

CREATE INDEX learned_with_value ON learned (at) WHERE value IS NOT NULL;

CREATE INDEX messages_by_shared ON messages (shared) WHERE shared IS NOT NULL;

CREATE INDEX reports_by_time ON reports (at);

CREATE INDEX sessions_by_conversation ON sessions (conversation);

CREATE INDEX sessions_by_label ON sessions (label, started);

CREATE INDEX sessions_by_start ON sessions (started);

CREATE INDEX sessions_by_task ON sessions (task);

CREATE INDEX sessions_by_task_key ON sessions (task_key);

CREATE INDEX task_state_by_name ON task_state (task, name);

CREATE VIEW calls AS
SELECT c.session, s.label, s.service, s.origin, c.seq, c.name, c.class, c.outcome, strftime('%Y-%m-%dT%H:%M:%fZ', c.started, 'unixepoch') AS started,
       c.duration_ms, c.sent, CASE WHEN json_valid((q.body || coalesce(qb.text, ''))) THEN json_extract((q.body || coalesce(qb.text, '')), '$.params.arguments') END AS arguments, CASE WHEN json_valid((r.body || coalesce(rb.text, ''))) THEN json_extract((r.body || coalesce(rb.text, '')), '$.result') END AS result, c.details
FROM call_records c
JOIN sessions s ON s.id = c.session
LEFT JOIN messages q ON q.session = c.session AND q.n = c.request
LEFT JOIN bodies qb ON qb.digest = q.shared
LEFT JOIN messages r ON r.session = c.session AND r.n = c.reply
LEFT JOIN bodies rb ON rb.digest = r.shared;

INSERT INTO alembic_version VALUES ('2');
