# mcp-email-server

signature:
  send_email: [account_name, recipients, subject, body]
  list_emails_metadata: [account_name, mailbox, page_size]


anchors:
  # A refused or partly done write is no error. Its text lists the targets under `succeeded`, `failed` and `unknown`.
  - &partial
    when: >-
      !is_error && text.matches(r'^[A-Z][\w -]+ \[') && text.matches(r'(\[|; )succeeded: ')
      && text.matches(r'(\[|; )(failed|unknown): ')
    outcome: partial_side_effect
  - &unknown
    when: >-
      !is_error && text.matches(r'^[A-Z][\w -]+ \[(.*; )?unknown: ')
    outcome: side_effect_unknown
  - &failed
    when: >-
      !is_error && text.matches(r'^[A-Z][\w -]+ \[failed: ')
    outcome: validation_failure
  # A change to a mailbox takes several IMAP commands, so there `failed` is not relied on.
  - &tagged
    - *partial
    - *unknown
    - {<<: *failed, outcome: side_effect_unknown}
  - &send
    # Only the recipients know whether a mail arrived, so an agent's word does not release a second one.
    recovery: person
    external_id: 'findAll(text, r"(?i)message-id: (<[^>]+>)")[0]'
    outcomes:
      - *partial
      - *unknown
      - *failed
      # Raised before the server connects.
      - when: >-
          is_error && text.matches(r"^Error executing tool \w+: (Recipient\(s\) not in allowlist"
          + r"|capability_unavailable: SMTP is not configured|Account .* was not found"
          + r"|at least one recipient is required|each recipient value must contain|Failed to fetch email with UID"
          + r"|(body|an attachment|attachments) exceeds? \d+ bytes|subject must not (be empty|contain control characters))")
        outcome: validation_failure
    rollback: {strategy: none, point_of_no_return: the SMTP server accepts the mail}
  - &flags
    kind: set
    outcomes: *tagged
    recovery: agent
    rollback: {strategy: manual_only, point_of_no_return: the earlier flags are replaced}
  - &mailbox
    outcomes: *tagged
    recovery: agent
    rollback: {strategy: manual_only, point_of_no_return: the mailbox has changed}

reads: [list_available_accounts, list_email_tags, list_emails_metadata, list_allowed_recipients, list_allowed_senders,
        list_mailboxes, get_attachment_content]

tools:
  get_emails_content:
    kind: set
    cases:
      - {when: '!args.?mark_as_read.orValue(false)', mode: read}

  send_email:
    <<: *send
    drill:
      variables:
        account: {about: the account to send from, default: '{{ server.env.?MCP_EMAIL_SERVER_ACCOUNT_NAME.orValue("default") }}'}
        to: {about: a recipient that the account may write to, default: drill@example.com}
        mailpit: {about: "the URL of the Mailpit that takes the account's mail"}
      arguments: {account_name: "{{ vars.account }}", recipients: ["{{ vars.to }}"], subject: "{{ token }}", body: A drill.}
      count: {url: "{{ vars.mailpit }}/api/v1/search?query={{ token }}", effects: result.messages}
  forward_email: *send

  set_email_flags: *flags
  set_email_tags: *flags
  mark_emails_as_read: *flags
  create_mailbox: {<<: *mailbox, kind: set}
  # A mail is named by its UID, which the mailbox does not give to another.
  move_emails: {<<: *mailbox, kind: set}
  archive_emails: {<<: *mailbox, kind: set}
  save_draft: *mailbox
  save_to_mailbox: *mailbox
  delete_emails: {<<: *mailbox, kind: set, rollback: {strategy: none, point_of_no_return: the mail is expunged}}

marking: "adds an `Onceward-Key:` line to each mail, by which one to a single recipient is found in the folder `Sent`"
marked:
  send_email:
    send_key: {append_to: body}
    cases:
      # A copy is saved once any recipient is accepted, so with several it does not show that all were.
      # No `settle`: the copy is saved after the mail has left, so that its absence proves nothing.
      - when: 'size(args.recipients) == 1 && !has(args.cc) && !has(args.bcc)'
        reconcile:
          lookups:
            - tool: list_emails_metadata
              arguments: {account_name: "{{ args.account_name }}", mailbox: Sent, body: "{{ key }}"}
              matches: result.emails.filter(e, e.subject.trim() == args.subject.trim())
              id: match.message_id
              unique: true
