"""Every command: its module in this package, and one line on what it does.

A command's module has `EXAMPLE`, `arguments(parser)` and `run(args)`, which returns the exit status and may be async.
It passes the arguments to a use case in `calltape.api`, with `args.source` for the settings, and prints the result.
"""

EXIT_STATUS = "Exit status: 0 passed; 1 a check failed or something was found; 2 wrong usage or set-up; 3 unknown."
INTERRUPTED = 130

# The commands by job, as `calltape --help` lists them.
GROUPS = {
    "Set up": {
        "demo": ("demo", "Record, play back and test the bundled hotel service, offline"),
        "wrap": ("wrap", "Route a client's servers through the proxy"),
        "unwrap": ("unwrap", "Undo wrap"),
        "init": ("init", "Write a starter configuration from a service's catalogue"),
        "login": ("login", "Sign in to an OAuth service"),
        "doctor": ("doctor", "Check the set-up"),
        "completion": ("completion", "Print a shell completion script"),
    },
    "Record an agent": {
        "record": ("record", "Run an agent, and record its model, tool and HTTP traffic as one task"),
        "proxy": ("proxy", "Relay and record traffic between an agent and a service"),
        "hook": ("hook", "Take one event from a client's hook; `wrap --hooks` sets this up"),
    },
    "Read a recording": {
        "tasks": ("tasks", "List recorded tasks"),
        "sessions": ("sessions", "List recorded sessions"),
        "show": ("show", "Read one session or task"),
        "tail": ("tail", "Follow calls as they are recorded"),
        "diff": ("diff", "Show what changed between two sessions, tasks or runs"),
        "console": ("console", "Serve the web page for watching, approving and investigating"),
    },
    "Guard a service": {
        "approvals": ("approvals", "List the calls that wait for an answer"),
        "approve": ("approve", "Let a held call go out"),
        "deny": ("deny", "Refuse a held call"),
        "grants": ("grants", "List and revoke standing approvals"),
        "try": ("try_rules", "Show what a configuration would have decided for recorded sessions"),
        "pin": ("pin", "Pin a service's tool definitions, so that a change is noticed"),
    },
    "Audit private data": {
        "audit": ("audit", "Report which private values went where"),
        "scrub": ("scrub", "Remove from the tape what today's configuration redacts"),
    },
    "Test an agent without its services": {
        "playback": ("playback", "Run an agent against a recorded task, or serve a recording in place of its service"),
    },
    "Test a service without an agent": {
        "scenario": ("scenario", "Write a scenario from a recording"),
        "run": ("run", "Run scenarios, and judge them by what the service did"),
        "coverage": ("coverage", "Show what scenarios would catch, and which tools they leave out"),
        "probe": (
            "probe",
            "Replay a journey in the ways that agents go wrong, and report what the service let through",
        ),
        "upgrade": ("upgrade", "Rewrite version 1 scenarios as version 2"),
    },
    "Score tools and models": {
        "check": ("check", "Review a service's tool catalogue, calling no tool"),
        "cases": ("cases", "Turn recorded sessions into eval cases"),
        "eval": ("evaluate", "Score a model's use of the tools"),
    },
    "Share and maintain the tape": {
        "export": ("export", "Write a session or a task to a file that can be shared"),
        "import": ("import_session", "Add an exported session or task to the tape"),
        "verify": ("verify", "Check that records are unaltered"),
        "prune": ("prune", "Remove old sessions, and give their space back"),
    },
}
COMMANDS = {name: command for group in GROUPS.values() for name, command in group.items()}
