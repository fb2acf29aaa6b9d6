"""Servers with `preset: none` and no contracts. Run with `-s` to see each one's figures."""

import json
import os
import re
import uuid
from collections import Counter
from datetime import date, timedelta

import pytest
from real import services, web_apis
from real.services import CACHE, OFFLINE, node, python, redirected_to, stand_in
from real.unconfigured import SETTLE, Drill, Write, table

from support.wire import StdioClient

# Each lost request waits out `settle`.
pytestmark = pytest.mark.timeout(600)


async def drill(name, server, folder, writes, others=(), *, settle=SETTLE, confirms=0.8, finishes=0.7):
    """No write may be doubled or wrongly confirmed. The `others` need not be settled: listings show too little."""
    by_tool = await Drill(server, folder, settle).run([*writes, *others])
    print("\n" + table(name, by_tool))
    everything = sum(by_tool.values(), Counter())
    assert (everything["duplicates"], everything["wrongly_confirmed"]) == (0, 0)
    required = sum((by_tool[write.tool] for write in writes), Counter())
    assert required["confirmed"] >= confirms * required["landed"]
    assert required["finished"] >= finishes * required["lost"]


def slug(words):
    return words.replace(" ", "-")


def repo_with_an_issue(gitea):
    repo = gitea.new_repo()
    gitea.api.post(f"/repos/tests/{repo['repo']}/issues", json={"title": "For comments"}).raise_for_status()
    return repo


def issue(repo):
    return lambda words: repo | {"title": words, "body": f"It doesn't work <at all>.\n\nSee {words} & the log."}


async def test_gitea_mcp_from_pypi(gitea, tmp_path):
    repo = repo_with_an_issue(gitea)
    writes = [
        Write("create_issue", issue(repo)),
        Write("add_comment", lambda words: repo | {"issue_number": 1, "body": words}),
        Write("create_release", lambda words: repo | {"tag_name": slug(words), "name": words}, has_unique_names=True),
        Write("create_branch", lambda words: repo | {"new_branch_name": slug(words)}, has_unique_names=True),
    ]
    # On a busy machine Gitea takes up to 8 s to make a branch, and `settle` must cover a late commit.
    await drill("gitea-mcp (PyPI)", gitea.server, tmp_path, writes, settle=12)


async def test_gitea_mcp_from_npm(gitea, tmp_path):
    repo = repo_with_an_issue(gitea)
    env = {"GITEA_HOST": gitea.server["env"]["GITEA_URL"], "GITEA_ACCESS_TOKEN": gitea.token}
    writes = [
        Write("issue__create", issue(repo)),
        Write("issue_label__create", lambda words: repo | {"name": words, "color": "#00aabb"}),
    ]
    # The server caches each listing for five minutes, and this one has no argument that could be varied.
    others = [Write("issue__comment_create", lambda words: repo | {"index": 1, "body": words})]
    server = {"command": node("gitea-mcp"), "env": env}
    await drill("gitea-mcp (npm)", server, tmp_path, writes, others)


async def test_gitea_toolkit_which_answers_in_chinese_prose(gitea, tmp_path):
    repo = repo_with_an_issue(gitea)
    args = ["--url", gitea.server["env"]["GITEA_URL"], "--token", gitea.token]
    writes = [
        Write("gitea_create_issue", issue(repo)),
        Write("gitea_comment_issue", lambda words: repo | {"index": 1, "body": words}),
    ]
    await drill("gitea-toolkit-mcp", {"command": python("gitea-toolkit-mcp"), "args": args}, tmp_path, writes)


async def test_git(repo, tmp_path):
    def stage_a_file():
        name = uuid.uuid4().hex
        (repo / name).write_text(name)
        services.git(repo, "add", name)

    place = {"repo_path": str(repo)}
    writes = [
        Write("git_commit", lambda words: place | {"message": f"{words}\n\nWith a body."}, stage_a_file),
        Write("git_create_branch", lambda words: place | {"branch_name": slug(words)}, has_unique_names=True),
    ]
    await drill("mcp-server-git", {"command": python("mcp-server-git")}, tmp_path, writes)


async def test_memory(tmp_path):
    def entity(words):
        return {"entities": [{"name": words, "entityType": "note", "observations": [f"About {words}"]}]}

    server = {"command": node("mcp-server-memory"), "env": {"MEMORY_FILE_PATH": str(tmp_path / "memory.jsonl")}}
    # Its listing has neither times nor a page size, so the first lost replies come before any reading.
    await drill(
        "server-memory", server, tmp_path, [Write("create_entities", entity, has_unique_names=True)], confirms=0.6
    )


async def test_cadence(tmp_path):
    env = {"HOME": str(tmp_path), "CADENCE_DB_PATH": str(tmp_path / "tasks.db")}
    server = {"command": str(CACHE / "cadence-todo/bin/cadence"), "args": ["mcp"], "env": env}
    await drill("cadence-todo", server, tmp_path, [Write("add_task", lambda words: {"title": words})])


async def test_agent_toolkit(tmp_path):
    env = {"HOME": str(tmp_path), "AGENT_TOOLKIT_HOME": str(tmp_path / "toolkit")}
    server = {"command": python("agent-toolkit-mcp-server"), "env": env}
    async with StdioClient([server["command"]], env=os.environ | env) as client:
        made = await client.call("todo_create", {"text": "For comments"})
    todo = re.search(r"[0-9a-f]{32}", made.text)[0]
    writes = [
        Write("todo_create", lambda words: {"text": words}),
        Write("todo_comment_add", lambda words: {"todo_id": todo, "body": words}),
    ]
    await drill("agent-toolkit-mcp-server", server, tmp_path, writes)


async def test_atlassian_on_a_stand_in(tmp_path):
    writes = [
        Write("jira_create_issue", lambda words: {"project_key": "OPS", "summary": words, "issue_type": "Task"}),
        Write("jira_add_comment", lambda words: {"issue_key": "OPS-1", "body": words}),
    ]
    with stand_in(web_apis.Jira()) as url:
        env = {"JIRA_URL": url, "JIRA_PERSONAL_TOKEN": "any", "HOME": str(tmp_path)} | OFFLINE
        await drill("mcp-atlassian", {"command": python("mcp-atlassian"), "env": env}, tmp_path, writes)


async def test_slack_on_a_stand_in(tmp_path):
    slack = web_apis.Slack()
    thread = slack.post({"channel": "C01", "text": "For replies"})["ts"]
    writes = [
        Write("slack_post_message", lambda words: {"channel_id": "C01", "text": f"{words} & more"}),
        Write("slack_reply_to_thread", lambda words: {"channel_id": "C01", "thread_ts": thread, "text": words}),
    ]
    with stand_in(slack) as url:
        env = {"SLACK_BOT_TOKEN": "any", "SLACK_TEAM_ID": "T01"} | redirected_to(url)
        await drill("server-slack", {"command": node("mcp-server-slack"), "env": env}, tmp_path, writes)


def google_credentials(folder):
    """Write an OAuth client's file, and return its path with tokens that need no refresh."""
    client = {"client_id": "any", "client_secret": "any", "redirect_uris": ["http://127.0.0.1/"]}
    (folder / "client.json").write_text(json.dumps({"installed": client}))
    return str(folder / "client.json"), {"access_token": "any", "refresh_token": "any", "expiry_date": 2**43}


async def test_google_calendar_on_a_stand_in(tmp_path):
    def event(words):
        day = date.today() + timedelta(days=1 + int(words[-6:], 16) % 300)
        times = {"start": f"{day}T10:00:00", "end": f"{day}T10:30:00"}
        # The server refuses an event like one that is there, which would hide a second send.
        return {"calendarId": "primary", "summary": words, "allowDuplicates": True} | times

    client, tokens = google_credentials(tmp_path)
    (tmp_path / "tokens.json").write_text(json.dumps({"normal": tokens}))
    env = {"GOOGLE_OAUTH_CREDENTIALS": client, "GOOGLE_CALENDAR_MCP_TOKEN_PATH": str(tmp_path / "tokens.json")}
    with stand_in(web_apis.GoogleCalendar()) as url:
        server = {"command": node("google-calendar-mcp"), "env": env | {"HOME": str(tmp_path)} | redirected_to(url)}
        await drill("google-calendar-mcp", server, tmp_path, [Write("create-event", event)])


async def test_gmail_on_a_stand_in(tmp_path):
    client, tokens = google_credentials(tmp_path)
    (tmp_path / "tokens.json").write_text(json.dumps(tokens))
    env = {"GMAIL_OAUTH_PATH": client, "GMAIL_CREDENTIALS_PATH": str(tmp_path / "tokens.json"), "HOME": str(tmp_path)}
    mail = Write("send_email", lambda words: {"to": ["kim@example.com"], "subject": words, "body": f"About {words}"})
    label = Write("create_label", lambda words: {"name": words}, has_unique_names=True)
    with stand_in(web_apis.Gmail()) as url:
        server = {"command": node("gmail-mcp"), "env": env | redirected_to(url)}
        # Mails can only be searched for, and a search proves no absence.
        await drill("server-gmail-autoauth-mcp", server, tmp_path, [mail, label], finishes=0.25)


async def test_stripe_on_a_stand_in(tmp_path):
    def price(words):
        return {"product": "prod_1", "unit_amount": int(words[-6:], 16), "currency": "usd"}

    writes = [
        Write("create_product", lambda words: {"name": words}),
        Write("create_price", price),
        Write("create_invoice", lambda words: {"customer": f"cus_{words[-6:]}", "days_until_due": 30}),
    ]
    others = [
        # The server lists nothing of a customer but its id.
        Write("create_customer", lambda words: {"name": words, "email": f"{slug(words)}@example.com"}),
    ]
    with stand_in(web_apis.Stripe()) as url:
        env = {"STRIPE_SECRET_KEY": "sk_test_any"} | redirected_to(url)
        server = {"command": node("mcp"), "args": ["--tools=all"], "env": env}
        await drill("@stripe/mcp", server, tmp_path, writes, others)


# These two servers are held out: no rule was written or changed to suit them.


async def test_airtable_on_a_stand_in(tmp_path):
    table = {"baseId": "app1", "tableId": "tbl1"}
    writes = [
        Write("create_record", lambda words: table | {"fields": {"Name": words, "Notes": f"About {words}"}}),
        Write("create_comment", lambda words: table | {"recordId": "rec1", "text": words}),
    ]
    with stand_in(web_apis.Airtable()) as url:
        server = {"command": node("airtable-mcp-server"), "env": {"AIRTABLE_API_KEY": "any"} | redirected_to(url)}
        await drill("airtable-mcp-server", server, tmp_path, writes)


async def test_trello_on_a_stand_in(tmp_path):
    writes = [
        Write("add_card_to_list", lambda words: {"listId": "l1", "name": words, "description": f"About {words}"}),
        Write("add_comment", lambda words: {"cardId": "c1", "text": words}),
        Write("create_label", lambda words: {"boardId": "b1", "name": words, "color": "green"}),
    ]
    env = {"TRELLO_API_KEY": "any", "TRELLO_TOKEN": "any", "HOME": str(tmp_path)}
    with stand_in(web_apis.Trello()) as url:
        server = {"command": node("mcp-server-trello"), "env": env | redirected_to(url)}
        await drill("mcp-server-trello", server, tmp_path, writes)
