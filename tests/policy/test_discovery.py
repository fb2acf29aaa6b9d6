"""The rules by which a lookup is found, filled in and read."""

import json
from datetime import UTC, datetime

import pytest

from onceward.policy.discovery import arguments, candidates, times
from onceward.policy.discovery.baseline import Baseline
from onceward.policy.discovery.freshness import LONGEST_CACHE, Freshness
from onceward.policy.discovery.paging import Pager
from onceward.policy.discovery.search import Search
from onceward.policy.discovery.times import Asked
from onceward.policy.discovery.verdict import Evidence, History, Write
from onceward.policy.replies import Answered
from onceward.policy.step import Step

SENT = datetime(2030, 3, 4, 15, 6, 7, 400_000, tzinfo=UTC).timestamp()
ASKED = Asked(SENT + 1, SENT + 1.1)
NOW = "2030-03-04T15:06:07Z"
LAST_YEAR = "2029-03-04T15:06:07Z"
CARD = {"title": "Fix the gate's latch"}
OTHER = {"id": 1, "title": "Paint the fence", "created_at": LAST_YEAR}


def tool(name, *required, **optional):
    properties = {argument: {} for argument in required} | optional
    return {"name": name, "inputSchema": {"properties": properties, "required": list(required)}}


def verdict(listing, write=CARD, *, made_by="create_card", read=None, others=(), before=None, max_age=0):
    """`before` is the listing just before the send."""
    search = searched(listing, write, made_by, read)
    history = None
    if before is not None:
        baseline = Baseline.of(searched(before, write, made_by, read), SENT - 0.1)
        history = History(False, baseline.unchanged(search, max_age), baseline.added(search, max_age))
    return Evidence(search, Step(seq=9, created=SENT - 0.2, first_sent=SENT), others, history).finding().kind


def searched(listing, write=CARD, made_by="create_card", read=None):
    source = tool(made_by, *write)
    (candidate,) = candidates.for_write(source, [source, read or tool("list_cards")])
    search = Search.of(candidate, write, SENT)
    text = listing if isinstance(listing, str) else json.dumps(listing)
    search.add_page(Answered({"content": [{"type": "text", "text": text}]}), ASKED)
    return search


def earlier(write, result, state="confirmed"):
    step = Step(seq=1, state=state, reason="answered", first_sent=SENT - 100, changed=SENT - 99.9)
    return Write(step, write, result)


@pytest.mark.parametrize(
    ("write", "reads", "chosen"),
    [
        (tool("create_pr", "repo"), [tool("list_issues", "repo"), tool("list_pull_requests", "repo")], [1]),
        (tool("issue__create"), [tool("issue_label__list"), tool("issue__list")], [1]),
        (tool("add_comment", "issue_id"), [tool("get_issue", "id"), tool("listComments", "issueId")], [1, 0]),
        (tool("vcs_commit", "path"), [tool("vcs_status", "path"), tool("vcs_log", "path")], [1]),
        (tool("post_message", "channel"), [tool("get_channel_history", "channel_id")], [0]),
        (tool("add_card", "title"), [tool("search_cards", "query"), tool("list_cards")], [1, 0]),
        (tool("add_card", "title"), [tool("get_card", "card_id"), tool("list_cards", "board")], []),
    ],
)
def test_reads_about_the_same_thing_are_chosen_best_first(write, reads, chosen):
    assert [each.source for each in candidates.for_write(write, [write, *reads])] == [reads[n] for n in chosen]


def test_a_read_is_asked_about_the_same_place_and_for_everything_in_it():
    read = tool(
        "list_cards",
        "boardId",
        lane={},
        title={},
        assignee={},
        state={"enum": ["open", "ALL"]},
        include_archived={},
        direction={"enum": ["asc", "desc"]},
    )
    write = {"board": 7, "lane": "Soon", "title": "x", "assignee": "kim", "state": "open"}
    wanted = {"boardId": 7, "lane": "Soon", "state": "ALL", "include_archived": True, "direction": "desc"}
    assert arguments.fill(read, write).arguments == wanted
    assert arguments.fill(read, {"title": "x"}) is None


@pytest.mark.parametrize(
    ("text", "span"),
    [
        (NOW, 1),
        ("2030-03-04 17:06:07+02:00", 1),
        ("2030-03-04T10:06:07.400-0500", 0.1),
        ("2030-03-04T15:06:00.000Z", 60),
        ("2030-03-04 15:06", 60),
        ("2030-03-04", 86400),
        ("Mon, 04 Mar 2030 15:06:07 GMT", 1),
        ("March 4, 2030 at 3:06 PM", 60),
        ("3/4/2030, 3:06:07 PM", 1),
        (int(SENT), 1),
        (int(SENT) * 1000 + 400, 0.1),
        ("1 second ago", 2.1),
        ("just now", 60.1),
    ],
)
def test_a_time_stands_for_a_span_as_long_as_its_precision(text, span):
    moment = times.of_field(text, ASKED)
    assert moment.earliest - 0.001 <= SENT <= moment.latest
    assert moment.latest - moment.earliest == pytest.approx(span, abs=0.001)


def test_an_age_may_have_been_rounded_up_from_a_time_in_whole_seconds():
    assert times.of_field("16 seconds ago", ASKED).latest == pytest.approx(ASKED.ended - 14.5, abs=0.001)


@pytest.mark.parametrize("text", ["0001-01-01T00:00:00Z", "2030-13-45", "soon", 42, ""])
def test_what_is_no_time_is_not_read_as_one(text):
    assert times.of_field(text, ASKED) is None


@pytest.mark.parametrize(
    ("card", "kind"),
    [
        (CARD | {"created_at": NOW}, "found"),
        ({"title": "Fix the  gate&#39;s latch", "createdTime": NOW}, "found"),
        ({"fields": {"summary": CARD["title"], "created": NOW}}, "found"),
        (CARD | {"created_at": LAST_YEAR}, "none"),
        (CARD | {"created_at": LAST_YEAR, "updated_at": NOW}, "maybe"),
        (CARD | {"created_at": "2030-03-04T15:05:50Z"}, "maybe"),
        (CARD | {"created_at": "2030-03-04T15:06:00.000Z"}, "maybe"),
        (CARD | {"created_at": "2030-03-04T09:06:07"}, "maybe"),
        (CARD | {"date": LAST_YEAR}, "maybe"),
        (CARD | {"author": {"created_at": LAST_YEAR}}, "maybe"),
        ({"title": "[bot] fix the gate's latch", "created_at": NOW}, "maybe"),
        ({"title": "Renamed by the server", "created_at": NOW}, "inconclusive"),
    ],
)
def test_only_a_new_object_with_the_writes_values_confirms_it(card, kind):
    assert verdict([OTHER, card]) == kind


def test_a_field_that_says_something_else_confirms_nothing():
    assert verdict([CARD | {"points": 3, "created_at": NOW}], CARD | {"points": 5}) == "maybe"


def test_two_new_matches_are_several():
    assert verdict([CARD | {"id": number, "created_at": NOW} for number in (1, 2)]) == "several"


def test_the_object_of_a_later_step_whose_values_were_erased_confirms_nothing():
    step = Step(seq=10, state="confirmed", reason="answered", first_sent=SENT + 1, changed=SENT + 2)
    later = Write(step, dict.fromkeys(CARD, "[redacted]"), {"id": 7}, is_whole=False)
    assert verdict([CARD | {"id": 7, "created_at": NOW}], others=[later]) == "maybe"


def test_a_match_that_another_step_in_doubt_may_have_made_confirms_neither():
    others = [earlier(CARD, None, "needs_reconciliation")]
    assert verdict([CARD | {"created_at": NOW}], others=others) == "maybe"


@pytest.mark.parametrize(
    ("listing", "kind"),
    [
        (f"1. Paint the fence ({LAST_YEAR})\n2. Fix the gate's latch ({NOW})", "found"),
        (f"Cards:\nId: a\nDate: {NOW}\nTitle: Fix the gate's latch\n\nId: b\nDate: {LAST_YEAR}\nTitle: Paint", "found"),
        (f"| id | title | created |\n|---|---|---|\n| #2 | Fix the gate's latch | {NOW} |", "found"),
        (f"- #2 Fix the gate's latch again ({NOW})", "maybe"),
        (f"- #2 Fix the gate's latch (updated {NOW})", "maybe"),
        (f"Listed {NOW}\n- Fix the gate's latch\n- Paint the fence", "maybe"),
        (f"- #1 Fix the gate's latch\n- #2 Paint the fence ({NOW})", "maybe"),
        ("No cards.", "inconclusive"),
        ("Error: the board is locked", "failed"),
    ],
)
def test_in_prose_a_time_counts_only_for_its_own_entry(listing, kind):
    assert verdict(listing) == kind


@pytest.mark.parametrize(
    "case",
    [
        {"listing": []},
        {"listing": {"cards": [OTHER], "has_more": True}},
        {"listing": {"cards": [OTHER], "total": 2}},
        {"listing": [OTHER | {"id": number} for number in range(20)]},
        {"listing": [{"id": 1, "colour": "red"}]},
        {"listing": [OTHER], "read": tool("list_starred_cards")},
        {"listing": [OTHER], "read": tool("search_cards", "query")},
        {"listing": [OTHER], "made_by": "send_card"},
        {"listing": [OTHER], "made_by": "append_card"},
        {"listing": [OTHER], "write": CARD | {"draft": True}},
        {"listing": [OTHER], "write": CARD | {"board_id": 4}},
        {"listing": [OTHER], "write": CARD | {"on": "2031-01-01"}, "read": tool("list_cards", until={})},
        {"listing": [OTHER], "others": [earlier({"title": "Oil the hinge"}, {"id": 2})]},
    ],
)
def test_a_listing_that_might_leave_the_write_out_proves_no_absence(case):
    assert verdict(**case) == "inconclusive"


def test_a_listing_that_is_newest_first_need_only_reach_back_past_the_send():
    cards = [OTHER | {"id": day, "created_at": f"2029-01-{day:02}T00:00:01Z"} for day in range(20, 0, -1)]
    assert verdict({"cards": cards, "has_more": True}) == "none"


def test_a_number_below_that_of_an_earlier_write_shows_that_an_object_is_older():
    others = [earlier({"title": "Oil the hinge"}, {"id": 2})]
    assert verdict([CARD | {"id": 1}, {"id": 2, "title": "Oil the hinge"}], others=others) == "none"
    assert verdict([{"id": 2, "title": "Oil the hinge"}, CARD | {"id": 3}], others=others) == "maybe"


def test_an_exact_match_is_not_taken_for_an_old_one_because_a_clock_was_set_since_it_was_measured():
    hinge = {"id": 1, "title": "Oil the hinge", "created_at": "2030-03-04T15:04:27Z"}
    others = [earlier({"title": "Oil the hinge"}, {"id": 1})]
    assert verdict([hinge, CARD | {"id": 5, "created_at": "2030-03-04T15:05:00Z"}], others=others) == "maybe"
    assert verdict([hinge, CARD | {"id": 5, "created_at": "2030-03-04T15:04:00Z"}], others=others) == "none"


def test_a_mail_to_oneself_does_not_prove_that_the_inbox_shows_mail_to_others():
    to_self = {"to": "me@example.com", "subject": "Reminder"}
    options = {"made_by": "send_mail", "read": tool("list_mails"), "others": [earlier(to_self, {"id": 1})]}
    assert verdict([to_self | {"id": 1}], {"to": "you@example.com", "subject": "Hello"}, **options) == "inconclusive"


def test_a_part_of_a_batch_is_neither_confirmed_nor_absent():
    batch = {"cards": [CARD, {"title": "Oil the hinge"}]}
    assert verdict([OTHER, {"title": "Oil the hinge", "created_at": NOW}], batch) == "maybe"


@pytest.mark.parametrize(
    ("made_by", "read"),
    [
        ("file_bug", "list_bugs"),
        ("log_expense", "list_expenses"),
        ("book_room", "list_bookings"),
        ("create_person", "list_people"),
        ("create_status", "list_statuses"),
        ("create_new_note", "list_notes"),
        ("create_note", "get_note_list"),
        ("add_todo_item", "list_todos"),
    ],
)
def test_other_ways_to_name_a_tool_settle_a_doubt_both_ways(made_by, read):
    names = {"made_by": made_by, "read": tool(read)}
    assert verdict([OTHER, CARD | {"created_at": NOW}], **names) == "found"
    assert verdict([OTHER], **names) == "none"


def test_a_description_stands_in_for_a_name_but_needs_an_earlier_write_to_prove_absence():
    names = {"made_by": "post_message", "read": tool("read_feed") | {"description": "Read the latest messages"}}
    assert verdict([OTHER, CARD | {"created_at": NOW}], **names) == "found"
    assert verdict([OTHER], **names) == "inconclusive"


def test_a_tool_that_is_marked_as_a_write_is_chosen_only_if_all_are_marked():
    marked = {"annotations": {"readOnlyHint": False}}
    write, read = tool("create_card") | marked, tool("list_cards") | marked
    assert candidates.for_write(write, [write, read])
    assert not candidates.for_write(write, [write, read, tool("whoami")])


@pytest.mark.parametrize(
    "more",
    [
        {"hasMore": "true"},
        {"count": 40},
        {"total": "40"},
        {"page": 1, "total_pages": 3},
        {"isLast": False},
        {"meta": {"pagination": {"total": 40}}},
        {"@odata.nextLink": "x"},
        {"next_offset": 1},
        {"remaining": 9},
        {"limit": 1},
        {"note": "Showing the first 1"},
        "(truncated)",
        "Showing 1 of 40",
        "Page 1/3",
        "...",
    ],
)
def test_each_way_of_saying_that_there_is_more_keeps_the_doubt(more):
    listing = f"{json.dumps([OTHER])}\n{more}" if isinstance(more, str) else {"cards": [OTHER]} | more
    assert verdict(listing) == "inconclusive"


@pytest.mark.parametrize("end", [{"count": 1}, {"page": 1, "total_pages": 1}, {"limit": 1, "total": 1}, {"next": None}])
def test_a_last_page_is_not_taken_for_one_that_was_cut_short(end):
    assert verdict({"cards": [OTHER]} | end) == "none"


@pytest.mark.parametrize(
    ("card", "kind"),
    [
        (CARD | {"board": "garden"}, "found"),
        (CARD | {"board": "B0417"}, "found"),
        (CARD | {"board": "kitchen"}, "maybe"),
        (CARD | {"status": "failed"}, "maybe"),
        (CARD | {"deleted": True}, "maybe"),
        ({"name": "Buy screws", "parent": CARD}, "maybe"),
    ],
)
def test_an_object_that_is_elsewhere_or_failed_or_only_related_confirms_nothing(card, kind):
    write = CARD | {"board": "garden"}
    assert verdict([card | {"created_at": NOW}], write, read=tool("list_cards", "board")) == kind


@pytest.mark.parametrize("line", ["C-2\t{}\t{}", "C-2  {}  {}", "[C-2] {}, created {}", "id=C-2 title={} created={}"])
def test_a_title_is_recognised_in_columns_and_pairs(line):
    assert verdict(line.format(CARD["title"], NOW)) == "found"


@pytest.mark.parametrize(
    ("made_by", "read", "field", "kind"),
    [
        ("create_invoice", "list_invoices", "customer_id", "none"),
        ("create_invoice", "list_invoices", "folder_id", "inconclusive"),
        ("send_mail", "list_sent_mails", "to", "none"),
        ("append_row", "list_rows", "colour", "none"),
        ("append_row", "list_rows", "row_id", "inconclusive"),
    ],
)
def test_an_earlier_write_proves_a_listing_that_cannot_depend_on_how_the_two_differ(made_by, read, field, kind):
    hinge = {"title": "Oil the hinge", field: "a"}
    listing = [hinge | {"id": 1, "created_at": "2030-03-04T15:04:27Z"}]
    options = {"made_by": made_by, "read": tool(read), "others": [earlier(hinge, {"id": 1})]}
    assert verdict(listing, CARD | {field: "b"}, **options) == kind


def test_an_object_in_the_same_state_shows_that_the_listing_would_have_this_one():
    write = CARD | {"status": "draft"}
    assert verdict([OTHER | {"status": "draft"}], write) == "none"
    assert verdict([OTHER | {"status": "open"}], write) == "inconclusive"


def test_the_same_write_to_another_place_is_no_match_where_the_server_lists_both():
    there = CARD | {"board": "kitchen"}
    options = {"read": tool("list_cards", "board"), "others": [earlier(there, {"id": 1})]}
    assert verdict([there | {"id": 1}], CARD | {"board": "garden"}, **options) == "inconclusive"
    # Each board may count its cards from 1.
    assert verdict([CARD | {"id": 1, "created_at": NOW}], CARD | {"board": "garden"}, **options) == "found"


@pytest.mark.parametrize(
    "form",
    [
        lambda cards: "\n".join(",".join(map(str, row)) for row in [OTHER, *(card.values() for card in cards)]),
        lambda cards: "\n".join("\t".join(map(str, row)) for row in [OTHER, *(card.values() for card in cards)]),
        lambda cards: repr([card | {"done": False, "due": None} for card in cards]),
        lambda cards: repr({card["id"]: card for card in cards}),
        lambda cards: {f"c{card['id']}": card for card in cards},
        lambda cards: {"ok": True, "cards": {f"c{card['id']}": card for card in cards}},
    ],
)
def test_tables_printed_python_and_objects_under_their_ids_settle_a_doubt_both_ways(form):
    assert verdict(form([OTHER, {"id": 2, **CARD, "created_at": NOW}])) == "found"
    assert verdict(form([OTHER, {"id": 2, **CARD, "created_at": LAST_YEAR}])) == "none"


@pytest.mark.parametrize(
    "listing",
    [
        f"id,title,created_at,cursor\n1,Paint the fence,{LAST_YEAR},abc",
        f"id,title,created_at\n1,Paint the fence,{LAST_YEAR}\n... and 9 more",
        "[{'id': 1, 'title': 'Paint the fence'}, {'id': 2, 'ti",
        "[{'id': " * 5000,
    ],
    ids=["cursor", "remark", "cut", "deep"],
)
def test_a_table_or_printed_python_that_is_not_whole_proves_no_absence(listing):
    assert verdict(listing) == "inconclusive"


def test_a_listing_of_plain_names_shows_that_a_name_is_absent_but_not_whose_it_is():
    options = {"made_by": "create_branch", "read": tool("list_branches"), "write": {"branch_name": "fix-12"}}
    assert verdict("  fix-1\n* main", **options) == "none"
    assert verdict("  fix-12\n* main", **options) == "maybe"
    assert verdict("None", **options) == "inconclusive"


@pytest.mark.parametrize(
    ("member", "kind"),
    [
        ({"user": "kim", "joined_at": NOW}, "found"),
        ({"login": "kim", "joined_at": NOW}, "found"),
        ({"user": "kim", "joined_at": LAST_YEAR}, "none"),
        ({"login": "lee", "role": "admin", "invited_by": "kim", "joined_at": NOW}, "maybe"),
    ],
)
def test_a_member_is_recognised_by_the_person(member, kind):
    members = [{"user": "ash", "role": "admin", "joined_at": LAST_YEAR}, member]
    for write in ({"team": "ops", "user": "kim"}, {"team": "ops", "user": "kim", "role": "admin"}):
        assert verdict(members, write, made_by="add_member", read=tool("list_members", "team")) == kind


def test_a_ticket_is_looked_for_among_issues_unless_the_server_has_both():
    names = {"made_by": "create_ticket", "read": tool("list_issues")}
    assert verdict([OTHER, CARD | {"created_at": NOW}], **names) == "found"
    assert verdict([OTHER], **names) == "inconclusive"
    write = tool("create_ticket")
    assert not candidates.for_write(write, [write, tool("list_issues"), tool("create_issue", "title")])


@pytest.mark.parametrize(
    ("bounds", "period"),
    [
        (("timeMin", "timeMax"), ("2030-12-30T10:00:00+01:00", "2031-01-03T11:00:00+01:00")),
        (("start_date", "end_date"), ("2030-12-30", "2031-01-03")),
    ],
)
def test_an_event_is_looked_for_in_the_days_around_it(bounds, period):
    event = CARD | {"start": {"dateTime": "2031-01-01T10:00:00+01:00"}, "end": "2031-01-01T11:00:00+01:00"}
    read = tool("list_events", *bounds)
    assert arguments.fill(read, event).arguments == dict(zip(bounds, period, strict=True))
    assert verdict([OTHER], event, made_by="create_event", read=read) == "none"
    assert arguments.fill(read, CARD | {"due": "2031-01-01"}) is None


@pytest.mark.parametrize(
    ("new", "old"),
    [
        (f"{int(SENT * 1000) + 50:012x}"[:8] + f"-{(int(SENT * 1000) + 50) % 2**16:04x}-7abc-8def-0123456789ab", None),
        (f"{int(SENT):08x}0123456789abcdef", f"{int(SENT) - 60:08x}0123456789abcdef"),
    ],
)
def test_an_id_that_holds_its_time_shows_that_an_object_is_new(new, old):
    assert verdict([CARD | {"id": new}]) == "found"
    assert verdict([CARD | {"id": old or new.replace("-7abc", "-4abc")}]) == "maybe"


def test_the_time_in_a_ulid_is_read():
    assert times.of_id("01ARYZ6S41TSV4RRFFQ69G5FAV", ASKED).earliest == pytest.approx(1469918176.385, abs=0.001)


def test_a_round_count_below_the_stated_default_is_a_whole_listing():
    cards = [OTHER | {"id": number} for number in range(10)]
    assert verdict(cards, read=tool("list_cards", limit={"description": "Defaults to 50"})) == "none"
    assert verdict(cards, read=tool("list_cards", limit={"description": "Defaults to 10"})) == "inconclusive"
    assert verdict(cards, read=tool("list_cards", limit={})) == "inconclusive"


def test_the_objects_in_a_parent_prove_a_lookup_unless_the_write_makes_a_special_sort():
    issue = {"id": 4, "comments": [{"id": 1, "body": "First", "created_at": LAST_YEAR}]}
    options = {"write": {"issue_id": 4, "body": "Second"}, "read": tool("get_issue", "issue_id")}
    assert verdict(issue, made_by="add_comment", **options) == "none"
    assert verdict(issue, made_by="add_internal_comment", **options) == "inconclusive"


def test_no_page_size_is_relied_on_twice_while_a_cache_may_have_its_answer():
    asked = []
    while (pager := Pager(tool("list_cards", page={}, limit={}), asked.__contains__)).avoids_cache:
        asked.append(pager.first())
    sizes = [each["limit"] for each in asked]
    assert len(sizes) == len(set(sizes)) > 30
    assert not {10, 20, 25, 30, 50} & set(sizes)


def test_one_change_of_an_answer_does_not_show_how_long_a_cache_lasts():
    freshness = Freshness()
    freshness.note("query", "first", 0, 1)
    freshness.note("query", "second", 2, 3)
    assert freshness.max_age == LONGEST_CACHE
    freshness.note("query", "third", 4, 5)
    assert freshness.max_age == 5


def test_readings_that_overlap_do_not_show_how_long_a_cache_lasts():
    freshness = Freshness()
    for digest, began, ended in [("old", 0, 1), ("new", 3, 4), ("old", 2, 5), ("new", 6, 7)]:
        freshness.note("query", digest, began, ended)
    assert freshness.max_age == LONGEST_CACHE


FENCE = {"title": "Paint the fence"}
FENCES = [FENCE | {"id": number} for number in range(10, 20)]


@pytest.mark.parametrize(
    ("before", "after", "kind"),
    [
        ([FENCE], [FENCE, CARD], "found"),
        ([], [CARD], "found"),
        ([CARD], [CARD, CARD], "found"),
        ([CARD | {"id": 1}], [CARD | {"id": 1}, CARD | {"id": 2}], "found"),
        ([FENCE], [FENCE, CARD, CARD], "several"),
        ([CARD], [CARD], "none"),
        pytest.param([CARD | {"views": 1}, FENCE], [CARD | {"views": 2}, FENCE], "maybe", id="changed"),
        pytest.param([FENCE, CARD | {"id": 1}], [FENCE, CARD | {"id": 2}], "maybe", id="renumbered"),
        pytest.param([FENCE, FENCE | {"id": 1}], [FENCE, CARD | {"id": 1}], "maybe", id="renamed"),
        pytest.param([CARD, FENCE], [FENCE, CARD], "maybe", id="pushed out by its copy"),
        pytest.param({"cards": [FENCE], "has_more": True}, [FENCE, CARD], "maybe", id="cut short"),
        pytest.param(FENCES, [*FENCES[1:], CARD], "maybe", id="perhaps cut at ten"),
        pytest.param(FENCES, [*FENCES, CARD], "found", id="not cut at ten"),
        pytest.param("Come back in a moment", [CARD], "maybe", id="not a listing"),
        pytest.param("Busy, request id: 7f", [CARD], "maybe", id="not a listing, with an id"),
        pytest.param([], [FENCE, CARD], "maybe", id="wrongly empty"),
        pytest.param([FENCE], [FENCE, CARD | {"created_at": LAST_YEAR}], "maybe", id="added with an old time"),
    ],
)
def test_a_reading_before_the_send_tells_a_new_object_from_an_old_one(before, after, kind):
    assert verdict(after, before=before) == kind


def test_a_reading_before_the_send_that_may_be_out_of_date_decides_nothing():
    assert verdict([FENCE, CARD], before=[FENCE, CARD], max_age=60) == "maybe"
    assert verdict([FENCE, CARD], before=[FENCE], max_age=60) == "maybe"
    assert verdict([FENCE, CARD], before=[FENCE], max_age=60, read=tool("list_cards", limit={})) == "found"
    assert verdict([FENCE, CARD], before=[FENCE], read=tool("search_cards", "query")) == "maybe"


@pytest.mark.parametrize(
    ("state", "ended", "kind"),
    [("confirmed", SENT - 5, "found"), ("confirmed", SENT + 0.5, "maybe"), ("dispatched", SENT - 5, "maybe")],
)
def test_an_added_object_may_be_that_of_an_identical_step_which_was_still_running(state, ended, kind):
    other = Write(Step(seq=1, state=state, reason="answered", first_sent=SENT - 6, changed=ended), CARD, "Done")
    assert verdict([CARD, CARD], before=[CARD], others=[other]) == kind


def test_a_round_count_is_a_whole_listing_once_the_tool_has_given_a_longer_page():
    search = searched(FENCES)
    search.allow_for_page_of(10)
    assert not search.reading.complete
    search.allow_for_page_of(11)
    assert search.reading.complete
    for other in searched({"cards": FENCES, "has_more": True}), searched(FENCES, read=tool("list_cards", limit={})):
        other.allow_for_page_of(11)
        assert not other.reading.complete


HINGE = {"id": "h", "title": "Oil the hinge", "created_at": "2030-03-04T15:04:27Z"}


@pytest.mark.parametrize(
    ("seconds", "kind"), [((20, 10), "none"), ((26, 25), "inconclusive"), ((10, 20), "inconclusive")]
)
def test_a_listing_that_is_newest_first_need_only_reach_well_past_an_earlier_write(seconds, kind):
    older = [FENCE | {"id": f"f{second}", "created_at": f"2030-03-04T15:04:{second}Z"} for second in seconds]
    others = [earlier({"title": "Oil the hinge"}, {"id": "h"})]
    assert verdict({"cards": [HINGE, *older], "has_more": True}, others=others) == kind


@pytest.mark.parametrize(("made", "kind"), [("15:04:00", "none"), ("15:04:25", "maybe"), ("15:05:00", "maybe")])
def test_an_earlier_write_in_another_place_shows_that_a_recent_match_is_older(made, kind):
    read, hinge = tool("list_cards", "board"), {"title": "Oil the hinge", "board": "shed"}
    search = searched([CARD | {"created_at": f"2030-03-04T{made}Z"}], CARD | {"board": "garden"}, read=read)
    evidence = Evidence(search, Step(seq=9, first_sent=SENT), [earlier(hinge, {"id": "h"})])
    assert evidence.finding().kind == "maybe"
    write, _ = evidence.witness()
    evidence.add_witness(write, searched([HINGE], hinge, read=read))
    assert evidence.finding().kind == kind


@pytest.mark.parametrize(
    ("listed", "kind"),
    [
        ({"customer": "c1", "due_date": "2030-04-03T15:06:07Z"}, "found"),
        ({"customer": "c1", "due_date": "2030-04-03"}, "found"),
        ({"customer": "c1", "due_date": "2030-04-03T16:06:07Z"}, "maybe"),
        ({"customer": "c1", "period_end": "2030-04-03T15:06:07Z"}, "maybe"),
        ({"customer": "c2", "due_date": "2030-04-03T15:06:07Z"}, "maybe"),
        ({"due_date": "2030-04-03T15:06:07Z"}, "maybe"),
    ],
)
def test_a_number_of_days_is_recognised_in_a_deadline_of_an_object_that_shows_whose_it_is(listed, kind):
    options = {"made_by": "create_invoice", "read": tool("list_invoices", customer={})}
    assert verdict([listed | {"created": NOW}], {"customer": "c1", "days_until_due": 30}, **options) == kind


def test_a_time_that_the_write_gives_as_a_number_does_not_date_its_object():
    hinge = {"id": "h", "title": "Oil the hinge", "timestamp": int(SENT) - 60}
    write = CARD | {"timestamp": 1_600_000_000}
    step = Step(seq=1, state="confirmed", reason="answered", first_sent=SENT - 60, changed=SENT - 59)
    other = Write(step, {"title": "Oil the hinge"}, {"id": "h"})
    assert verdict([hinge, write | {"id": "c"}], write, others=[other]) == "maybe"


@pytest.mark.parametrize(
    ("board", "state", "reply", "kind"),
    [
        ("Garden", "dispatched", None, "maybe"),
        ("Garden", "confirmed", "Done", "maybe"),
        ("b17", "dispatched", None, "maybe"),
        ("shed", "confirmed", {"id": "c"}, "maybe"),
        ("Garden", "confirmed", {"id": "d"}, "found"),
        ("shed", "dispatched", None, "found"),
    ],
)
def test_a_match_may_be_that_of_a_step_which_names_the_place_in_another_way(board, state, reply, kind):
    step = Step(seq=1, state=state, reason="answered", first_sent=SENT - 1, changed=SENT + 2)
    options = {"read": tool("list_cards", "board"), "others": [Write(step, CARD | {"board": board}, reply)]}
    assert verdict([CARD | {"id": "c", "created_at": NOW}], CARD | {"board": "garden"}, **options) == kind
