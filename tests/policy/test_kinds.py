"""The kind of a tool, from its listing."""

import random

import pytest

from onceward.policy.kinds.infer import ToolKinds
from onceward.policy.kinds.keys import own_key_argument
from onceward.policy.kinds.verbs import VERBS

# Each line is a name, and then a description if the tool has one.
TOOLS = {
    "read": """
        list_invoices
        getParcel
        crm.contacts.search
        HRGetEmployee
        API-post-search
        order_list
        get_create_statement
        list_create_options: Lists the options for a new server
        shipment_status
        transfer_history
        upload_status: Get the progress of an upload
        forum_post: Fetches one post
        tides: This tool allows you to look up the tides at a port
        tides: [beta] Returns the tides at a port
        tides: Harbour | Retrieve the tides
        tides: Current tide information for a port
        swaps: Get recent swaps (buy, sell)
        wait_for_build: Wait until a build ends
        take_snapshot: Take a snapshot of the window's text
        generate_gantt_chart
        run_report
        add: Add two numbers
        sign_message
        git_log
        geocode: Convert an address or place name to coordinates
        news: News about the harbour
        aggregate: Run an aggregation pipeline
        tides: Call this tool to get the tides
        tianqi: 根据城市名称查询天气
        tenki: 都市の天気を取得します
        clima: Obtiene el clima de una ciudad
    """,
    "set": """
        convertIssueToSubtask: Convert an issue to a subtask
        update_invoice
        comment_delete
        set-thermostat
        log_in
        unsubscribe
        unpinMessage
        write_file
        save_settings
        create_directory
        add_labels
        git_add
        git_checkout
        start_container
        set_caption: Add or update a caption
        put_page: Create a page or overwrite the existing one
        list_delete: Delete a mailing list
        shanchu: 删除指定的记录
    """,
    "act": """
        lpop: Remove and return the first element from a list.
        click
        run_command
        bash
        execute_python: Runs Python in a sandbox
        send_keys
        toggle_lamp
        increment_counter
        edit_file
        find_and_replace
        search_replace: Find and replace text
        delete_rows
        remove_track: Remove the track at the given position
        browser_select_option
        browser_file_upload
        start_process
    """,
    "create": """
        send_test_email
        send_verification_code
        create_directory_user
        launch_instance
        collect_payment
        run_payroll
        setup_shop: Set up a new shop
        split_bill: Split a bill and send the invoices
        load_rows: Load a file into a warehouse table
        apply_permit: 调用本接口创建一个订单
        create_invoice
        issues_create
        crm.contacts.add
        chat_postMessage
        API-post-page
        sendSMS
        pay_out
        issue_refund
        book_table
        place_order
        log_workout
        append_row
        create_list: Returns the new list
        list_create
        list_add_item: Add an item to a list
        check_run_create
        post_update: Post an update to the team's feed
        add_comment_with_label
        search_and_book
        execute_trade
        run_workflow
        clone_browser_profile
        run_instances
        get_quote_and_swap
        start_call
        open_ticket
        set_reminder
        save_memory
        write_note
        track_event
        generate_image
        text_to_speech: Convert text to speech
        export_ledger: Start an export job
        get_payment_link: Create a payment link for a customer
        update_followers: Send a message to every follower
        basket: Validates the basket and places the order
        courier: Use this tool when you need to send a parcel
        playwright_http: Perform an HTTP POST request
        gongdan: 为客户创建一个工单
        correo: Envía un correo
        frobnicate
        frobnicate: Frobnicates the widget
    """,
}
CASES = [(kind, line.strip()) for kind, lines in TOOLS.items() for line in lines.strip().splitlines()]
READ_ONLY, IDEMPOTENT = {"readOnlyHint": True}, {"idempotentHint": True}
SDK_DEFAULTS = {"readOnlyHint": False, "destructiveHint": True, "idempotentHint": False}


def infer(line, **more):
    name, _, description = line.partition(": ")
    return ToolKinds({"name": name, "description": description, **more}).default


def schema(**descriptions):
    return {"properties": {name: {"description": text} for name, text in descriptions.items()}}


@pytest.mark.parametrize(("kind", "line"), CASES)
def test_a_tool_is_judged_by_its_name_and_description(kind, line):
    inference = infer(line)
    assert inference.kind == kind, inference.reason
    assert not inference.declared
    assert infer(line, annotations=SDK_DEFAULTS) == inference


def test_the_reason_names_the_evidence():
    assert infer("list_invoices").reason == 'its name begins with "list"'
    assert infer("tides: Returns the tides").reason == 'its description begins with "return"'
    assert infer("frobnicate").reason == "nothing says what it does"


def test_the_title_tags_and_arguments_speak_for_a_tool_with_no_verb():
    assert infer("tides", title="Look up tides").kind == "read"
    assert infer("tides", annotations={"title": "Delete tides"}).kind == "set"
    assert infer("tides", _meta={"fastmcp": {"tags": ["sea", "read"]}}).kind == "read"
    assert infer("box", inputSchema=schema(command="")).kind == "act"


def test_a_change_by_position_or_amount_is_an_act():
    assert infer("delete_slide", inputSchema=schema(slide_id="")).kind == "set"
    assert infer("delete_slide", inputSchema=schema(index="")).kind == "act"
    assert infer("update_stock", inputSchema=schema(delta="")).kind == "act"


@pytest.mark.parametrize(
    ("line", "hints", "kind", "declared"),
    [
        ("frobnicate", READ_ONLY, "read", True),
        ("generate_image", READ_ONLY, "read", True),
        ("create_chart", READ_ONLY, "read", True),
        ("create_invoice", READ_ONLY, "create", False),
        ("create_report_email", READ_ONLY, "create", False),
        ("courier: Send a parcel", READ_ONLY, "create", False),
        ("send_invoice", IDEMPOTENT, "create", False),
        ("frobnicate", IDEMPOTENT, "set", True),
        ("edit_file", IDEMPOTENT, "set", True),
        ("create_directory", IDEMPOTENT, "set", True),
        ("list_invoices", IDEMPOTENT, "read", False),
        ("frobnicate", {"readOnlyHint": "true"}, "create", False),
    ],
)
def test_a_true_hint_is_believed_unless_the_tool_plainly_creates(line, hints, kind, declared):
    inference = infer(line, annotations=hints)
    assert (inference.kind, inference.declared) == (kind, declared)


@pytest.mark.parametrize("hints", [{}, READ_ONLY, SDK_DEFAULTS])
@pytest.mark.parametrize(
    ("line", "sure"),
    [
        ("list_invoices", True),
        ("invoices: List a customer's invoices", True),
        ("get_order: Get an order", True),
        ("frobnicate", False),
        ("delete_invoice", False),
        ("download_invoice", False),
        ("get_next_job", False),
        ("get_job_and_claim", False),
        ("list_bicycle: List a bicycle for sale", False),
        ("get_or_create_user", False),
        ("get_inbox: Get the messages and delete them", False),
        ("read_mail: Read a mail. This marks it as seen.", False),
        ("get_cart: Get the cart. One will be created if needed.", False),
    ],
)
def test_only_a_plain_read_is_sure(line, sure, hints):
    assert infer(line, annotations=hints).sure is sure


@pytest.mark.parametrize(
    "name",
    [
        "idempotency_key",
        "idempotencyKey",
        "Idempotency-Key",
        "X-Idempotency-Key",
        "IdempotencyToken",
        "client_token",
        "ClientRequestToken",
        "dedupe_key",
        "MessageDeduplicationId",
    ],
)
def test_a_tools_own_key_is_found_however_it_is_spelled(name):
    assert own_key_argument(schema(title="", **{name: ""})) == name


def test_a_name_with_other_uses_is_a_key_only_if_its_description_fits():
    assert own_key_argument(schema(id="", key="", token="", order_id="Makes it idempotent", idempotent="")) is None
    assert own_key_argument(schema(request_id="The leave request to approve")) is None
    assert own_key_argument(schema(client_token="The OAuth token of the client")) is None
    assert own_key_argument(schema(request_id="A unique value, for idempotency")) == "request_id"
    assert own_key_argument(schema(client_token="", idempotency_key="")) == "idempotency_key"


@pytest.mark.parametrize(
    "tool",
    [
        None,
        {},
        {"name": 5, "description": ["list"], "title": {}, "annotations": "readOnlyHint", "_meta": []},
        {"name": "", "inputSchema": {"properties": [], "required": 3}},
        {"name": "\ud800", "inputSchema": {"properties": {"x": True, "y": {"$ref": "#/properties/y"}}}},
    ],
)
def test_a_malformed_listing_counts_as_a_create(tool):
    kinds = ToolKinds(tool)
    assert kinds.for_call({}).kind == "create"
    assert kinds.can_create


def test_no_listing_or_call_raises_or_gives_an_inconsistent_answer():
    rng = random.Random(7)
    words = [*sorted(VERBS), *["and", "or", "the", "创建", "\0", "\ud800"] * 20]
    marks = ["select", "insert", "explain", "with", "create", "mutation", "match", "POST", *"'\"`$#;(){}[]\\.:", "/*"]
    fields = ["enum", "const", "anyOf", "$ref", "default", "description"]
    names = ["sql", "query", "cypher", "graphql", "method", "url", "action", "mode", "command", "index"]

    def text():
        return rng.choice(" _").join(rng.choices(rng.choice([words, marks]), k=rng.randrange(6)))

    def value(depth=2):
        if depth and rng.random() < 0.4:
            items = [value(depth - 1) for _ in range(rng.randrange(4))]
            return rng.choice([items, {rng.choice(fields): item for item in items}])
        return rng.choice([text(), text(), text(), None, True, 1.5])

    for _ in range(2000):
        properties = {name: {rng.choice(fields): value()} for name in rng.sample(names, 2)}
        input_schema = rng.choice([{"properties": properties, "required": value()}] * 4 + [value()])
        hints = rng.choice([value(), READ_ONLY, IDEMPOTENT])
        name = rng.choice([text(), "run"])
        kinds = ToolKinds({"name": name, "description": value(), "inputSchema": input_schema, "annotations": hints})
        inference = kinds.for_call({name: value() for name in names})
        assert 0 < len(inference.reason) < 120
        assert inference.kind == "read" or not inference.sure
        assert inference.kind in ("read", "set") or not inference.declared
        assert kinds.default.kind != "create" or kinds.can_create
        assert own_key_argument(input_schema) is None
