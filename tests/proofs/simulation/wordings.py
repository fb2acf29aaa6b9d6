"""What agents write about, and the other words in which they say it when they retry."""

from typing import NamedTuple

# Each topic is a title and a body in four phrasings. The last is a loose paraphrase that leaves out the order's number.
# Some titles speak of errors, because a result that only mentions one is still a success.
_TOPICS = [
    [
        ("Order {} arrived damaged", "The box of order {} was crushed, and two glasses are broken."),
        ("Damaged delivery for order {}", "Two glasses in order {} broke because the box was crushed."),
        ("Broken items in #{}", "Customer reports breakage in transit (order {}). Please arrange a replacement."),
        ("Replace shattered glassware", "The parcel was squashed on its way, so we owe them new ones."),
    ],
    [
        ("Error 500 at checkout for order {}", "Payment failed with a server error while placing order {}."),
        ("Checkout fails on order {}", "A server error stopped the payment for order {}."),
        ("Order {}: cannot pay", "The customer could not complete order {} because checkout crashed."),
        ("Purchase page is broken", "Buying is impossible at the moment, since the last page crashes."),
    ],
    [
        ("Order {} is late", "Order {} was due on Monday and has not shipped."),
        ("Delayed shipment: order {}", "We promised order {} for Monday, but it is still in the warehouse."),
        ("Where is order {}?", "Customer is asking about order {}, which missed its delivery date."),
        ("Chase overdue parcel", "Nothing has left the depot yet, and the buyer is getting impatient."),
    ],
    [
        ("Wrong address on order {}", "Please change the delivery address of order {} to the office."),
        ("Update address for order {}", "Order {} should be delivered to the office instead."),
        ("Redirect order {}", "The customer wants order {} sent to their workplace."),
        ("Ship it elsewhere", "They will not be at home, so use their business location."),
    ],
    [
        ("Invoice not found for order {}", "The customer needs a copy of the invoice for order {}."),
        ("Missing invoice, order {}", "Send the invoice of order {} again, as it never arrived."),
        ("Resend the bill for {}", "No invoice was received for order {}. Could you issue another?"),
        ("Paperwork request", "Their accountant is asking for a receipt."),
    ],
]
_NAMES = ["ana", "bruno", "chen", "dara", "emil", "farah", "goran", "hana", "ivo", "june"]


class Wording(NamedTuple):
    variant: int
    """0 for the first wording of an intent, and 1 to 5 for the others."""
    title: str
    body: str
    paraphrased: bool = False


class Subject(NamedTuple):
    """What an intent is about. This stays the same however it is worded."""

    agent: str
    order: int
    """No two subjects have the same one."""
    customer: str
    amount: int
    file: str
    status: str
    wordings: list


def new_subject(random, agent, order):
    first, second, third, loose = [[text.format(order) for text in texts] for texts in random.choice(_TOPICS)]
    title, body = first
    rewordings = [
        Wording(1, title.lower(), body.rstrip(".")),
        Wording(2, title, second[1]),
        Wording(3, *second),
        Wording(4, *third),
        Wording(5, *loose, paraphrased=True),
    ]
    random.shuffle(rewordings)
    return Subject(
        agent=agent,
        order=order,
        customer=random.choice(_NAMES),
        amount=random.randrange(5, 500),
        file=f"logs/shift-{random.randrange(3)}.md",
        status=random.choice(["open", "closed"]),
        wordings=[Wording(0, title, body), *rewordings],
    )


def command(subject, wording):
    """One shell command, as a model varies it when the first try seems to hang."""
    forms = ["{}", "{} ", "bash {}", "{} --verbose", "{} 2>&1 | tail -20", "timeout 120 {}"]
    return forms[wording.variant].format(f"./scripts/reprint_label.sh {subject.order}")


def click(subject, wording):
    """One click. An element's `ref` changes with each new snapshot of the page."""
    forms = ["Pay button", "pay button", "Pay button", "The Pay now button", "Pay", "Button that pays"]
    return {"element": f"{forms[wording.variant]} of order {subject.order}", "ref": f"e{40 + wording.variant}"}
