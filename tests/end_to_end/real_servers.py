"""Servers that others wrote, and a short piece of work for each."""

import shutil
import subprocess

from tests.support import packages
from tests.support.processes import require_program

NAMES = ("filesystem", "everything", "memory", "git")


def fresh_server(name, folder):
    """The command that serves this folder, which is emptied first."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    if name == "git":
        git = [require_program("git"), "-C", folder]
        for words in (
            ["init", "-b", "main"],
            ["config", "user.name", "Sam"],
            ["config", "user.email", "sam@corp-mail.com"],
        ):
            subprocess.run([*git, *words], check=True, capture_output=True)
        subprocess.run([*git, "commit", "--allow-empty", "-m", "Start"], check=True, capture_output=True)
        (folder / "notes.txt").write_text("first line\n")
        return [str(packages.venv("mcp-server-git==2026.10.19") / "mcp-server-git"), "--repository", str(folder)]
    package = f"@modelcontextprotocol/server-{name}"
    command = [packages.node(), str(packages.npm(f"{package}@2026.8.31") / package / "dist/index.js")]
    if name == "memory":
        return ["env", f"MEMORY_FILE_PATH={folder}/memory.jsonl", *command]
    return [*command, str(folder) if name == "filesystem" else "stdio"]


def calls(name, folder):
    note, repo = str(folder / "plans" / "note.txt"), {"repo_path": str(folder)}
    sam = {"name": "Sam", "entityType": "person", "observations": ["Reads mail at sam@corp-mail.com"]}
    return {
        "filesystem": [
            ("list_allowed_directories", {}),
            ("create_directory", {"path": str(folder / "plans")}),
            ("write_file", {"path": note, "content": "Mail ann@corp-mail.com\nby Friday\n"}),
            ("edit_file", {"path": note, "edits": [{"oldText": "Friday", "newText": "Monday"}]}),
            ("read_text_file", {"path": note}),
            ("get_file_info", {"path": note}),
            ("list_directory", {"path": str(folder / "plans")}),
            ("directory_tree", {"path": str(folder)}),
            ("search_files", {"path": str(folder), "pattern": "**/*.txt"}),
            ("read_text_file", {"path": str(folder / "absent.txt")}),
        ],
        "everything": [
            ("echo", {"message": "Ask ann@corp-mail.com"}),
            ("get-sum", {"a": 1.5, "b": 2}),
            ("get-structured-content", {"location": "Chicago"}),
            ("get-tiny-image", {}),
            ("trigger-long-running-operation", {"duration": 0.3, "steps": 3}),
            ("trigger-sampling-request", {"prompt": "Say hello"}),
            ("trigger-elicitation-request", {}),
        ],
        "memory": [
            ("read_graph", {}),
            ("create_entities", {"entities": [sam, {"name": "Acme", "entityType": "firm", "observations": []}]}),
            ("create_relations", {"relations": [{"from": "Sam", "to": "Acme", "relationType": "works_at"}]}),
            ("add_observations", {"observations": [{"entityName": "Sam", "contents": ["Likes tea"]}]}),
            ("search_nodes", {"query": "tea"}),
            ("read_graph", {}),
        ],
        "git": [
            ("git_status", repo),
            ("git_add", {**repo, "files": ["notes.txt"]}),
            ("git_diff_staged", repo),
            ("git_commit", {**repo, "message": "Add the notes"}),
            ("git_log", {**repo, "max_count": 5}),
            ("git_create_branch", {**repo, "branch_name": "topic"}),
        ],
    }[name]
