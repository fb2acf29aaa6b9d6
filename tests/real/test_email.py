from real.services import Agent

MAIL = {"account_name": "default", "body": "Hello"}


async def test_whole_refused_and_partial_deliveries_are_told_apart(mailpit, tmp_path):
    async with Agent(mailpit.server, tmp_path) as agent:
        for subject, recipients, effect, held in (
            ("whole", ["drill@example.com"], "applied", 1),
            ("bounced", ["refused@example.org"], "none", 0),
            ("forbidden", ["stranger@example.com"], "none", 0),
            ("half", ["drill@example.com", "refused@example.org"], "partial", 1),
        ):
            for _ in range(2):
                answer = await agent.call("send_email", **MAIL, subject=subject, recipients=recipients)
                assert (answer.step["effect"], mailpit.count(subject)) == (effect, held), answer.text


async def test_a_mistake_before_the_send_is_no_doubt(mailpit, tmp_path):
    mail = MAIL | {"subject": "mistake", "recipients": ["drill@example.com"]}
    async with Agent(mailpit.server, tmp_path) as agent:
        mistakes = [
            await agent.call("send_email", **mail | {"account_name": "nobody"}),
            await agent.call("send_email", **mail | {"subject": "two\nlines"}),
        ]
    assert [it.step["effect"] for it in mistakes] == ["none"] * 2, [it.text for it in mistakes]


async def test_a_mail_whose_reply_was_lost_is_not_sent_again(mailpit, tmp_path):
    mail = MAIL | {"subject": "lost", "recipients": ["drill@example.com"]}
    async with Agent(mailpit.server, tmp_path) as agent:
        answers = [await agent.call("send_email", **mail, lose="reply"), await agent.call("send_email", **mail)]
    assert ([it.code for it in answers], mailpit.count("lost")) == (["outcome_unknown"] * 2, 1)
