"""The real server, on a stand-in for Notion's API."""

from urllib.parse import parse_qs, urlsplit

import pytest
from real.services import Agent, node, stand_in

PARENT = {"page_id": "1a6b35e6-e67f-802f-a7e1-d27686f017f2"}


class Notion:
    def __init__(self):
        self.held, self.refusals, self.fails_after = [], [], False

    def __call__(self, method, url, body):
        if url.startswith("/v1/search"):
            return 200, {"object": "list", "results": []}
        if method == "GET":
            # One to a page, so that every lookup has to page.
            at = int(parse_qs(urlsplit(url).query).get("start_cursor", [0])[0])
            more = at + 1 < len(self.held)
            return 200, {
                "results": self.held[at : at + 1],
                "has_more": more,
                "next_cursor": str(at + 1) if more else None,
            }
        if self.refusals:
            return self.error(self.refusals.pop())
        made = {"id": f"id-{len(self.held)}"}
        if "rich_text" in body:
            made["rich_text"] = [{"plain_text": part["text"]["content"]} for part in body["rich_text"]]
        else:
            made |= {"type": "child_page", "child_page": {"title": body["properties"]["title"][0]["text"]["content"]}}
        self.held.append(made)
        return self.error(503) if self.fails_after else (200, made)

    def error(self, status):
        return status, {"object": "error", "status": status, "code": "some_code", "message": "No"}


@pytest.fixture
def notion():
    return Notion()


@pytest.fixture
async def agent(notion, tmp_path):
    with stand_in(notion) as url:
        server = {"command": node("notion-mcp-server"), "env": {"BASE_URL": url, "NOTION_TOKEN": "any"}}
        async with Agent(server, tmp_path) as made:
            yield made


def words(text):
    return [{"text": {"content": text}}]


async def test_errors_that_the_server_calls_results_get_their_outcome(agent, notion):
    async def comment(text):
        return await agent.call("API-create-a-comment", parent=PARENT, rich_text=words(text))

    notion.refusals = [403]
    assert (await comment("a")).step["outcome"] == "permission_denied"
    notion.refusals = [429]
    assert (await comment("a")).step["attempts"] == 2
    notion.fails_after = True
    assert (await comment("b")).code == "reconciled"
    assert len(notion.held) == 2
    assert (await agent.call("API-post-search", query="a")).step == {}


async def test_a_page_is_found_if_it_is_new_and_never_taken_for_absent(agent, notion):
    async def page(title, **options):
        return await agent.call("API-post-page", parent=PARENT, properties={"title": words(title)}, **options)

    notion.held += [{"id": f"old-{title}", "type": "child_page", "child_page": {"title": title}} for title in "ab"]
    assert (await page("a", lose="reply")).code == "reconciled"
    assert (await page("b", lose="request")).code == "outcome_unknown"
    assert len(notion.held) == 3
