# github-mcp-server

signature:
  issue_write: [method, owner, repo, title, body]
  create_issue: [owner, repo, title, body]
  add_issue_comment: [owner, repo, issue_number, body]
  create_pull_request: [owner, repo, title, head, base]
  create_or_update_file: [owner, repo, path, content, branch]


anchors:
  # The server checks a call's arguments before it makes any request.
  - &bad_argument
    when: >-
      is_error && text.matches(r"^(missing required parameter: |parameter \w+ is not |comment_id |at least one of "
      + r"|(body|reaction) (cannot be empty|must be one of))")
    outcome: validation_failure
  # Only an error from the tool's first write is definite: "failed to request reviewers" follows a pull request.
  - &outcomes
    - *bad_argument
    - when: >-
        is_error && text.matches(r"^failed to (create (issue|comment|pull request|branch)|create/update file): "
        + r"GitHub (API|secondary) rate limit exceeded")
      outcome: retryable_failure
    - when: >-
        is_error && text.matches(r"^failed to (create (issue|comment|pull request|branch)|create/update file): "
        + r"(POST|PUT) \S+: 40[13] ")
      outcome: permission_denied
    - when: >-
        is_error && text.matches(r"^failed to (create (issue|comment|pull request|branch)|create/update file): "
        + r"((POST|PUT) \S+: (404|409|410|422) |Validation Failed)")
      outcome: validation_failure
  # GitHub ends a request after 10 s. The rest is for listings that lag.
  - &settle 2m

  # Listings, never search, which cannot prove absence. Reads strip markup and write ' " & < > as HTML entities. So
  # text is unescaped, and compared by its letters if it has enough of them ("+1" is not "-1"). Any other new issue may
  # be this one, stripped or edited.
  - &issues
    tool: list_issues
    arguments: {owner: "{{ args.owner }}", repo: "{{ args.repo }}", orderBy: CREATED_AT, direction: DESC, perPage: 20}
    before: true
    remember: math.greatest([0] + result.issues.map(i, i.number))
    matches: >-
      cel.bind(ours, [args.title, args.?body.orValue("")].map(t, unescape(t).trim()),
        result.issues.filter(i, i.number > before
          && cel.bind(listed, [i.title, i.?body.orValue("")].map(t, unescape(t).trim()),
            listed == ours || size(squash(ours.join())) >= 20 && listed.map(t, squash(t)) == ours.map(t, squash(t)))))
    id: match.number
    inconclusive_when: result.issues.exists(i, i.number > before)
    next_page: >-
      result.pageInfo.hasNextPage && result.issues.all(i, before == null || i.number > before)
      ? {"after": result.pageInfo.endCursor} : {}
  - &issue
    external_id: 'findAll(result.url, r"/(\d+)$")[0]'
    outcomes: *outcomes
    reconcile: {settle: *settle, lookups: [*issues]}
    rollback:
      strategy: compensate
      tool: issue_write
      arguments:
        method: update
        owner: "{{ args.owner }}"
        repo: "{{ args.repo }}"
        issue_number: "{{ int(external_id) }}"
        state: closed
        state_reason: not_planned
      point_of_no_return: someone starts work on it; watchers are notified at once
  - &marked_issue
    <<: *issue
    send_key: {append_to: body}
    reconcile:
      settle: *settle
      lookups:
        - <<: *issues
          matches: result.issues.filter(i, i.?body.orValue("").contains(key))
          inconclusive_when: >-
            result.issues.exists(i, i.number > before && !i.?body.orValue("").contains("Onceward-Key: "))
  - &comments
    tool: issue_read
    arguments:
      {method: get_comments, owner: "{{ args.owner }}", repo: "{{ args.repo }}", issue_number: "{{ args.issue_number }}",
       perPage: 100}
    before: true
    remember: math.greatest([0] + result.map(c, c.id))
    matches: >-
      cel.bind(ours, unescape(args.body).trim(),
        result.filter(c, cel.bind(listed, unescape(c.?body.orValue("")).trim(),
          listed == ours || size(squash(ours)) >= 20 && squash(listed) == squash(ours))))
    # Past the first page, which of the comments are new is not known.
    inconclusive_when: result.exists(c, c.id > before)
    # In lockdown mode the server drops some authors' comments from each page, so a short page need not be the last.
    next_page: 'size(result) > 0 ? {"page": page + 1} : {}'
  # It can drop a whole page too. So a comment is absent only if all of the issue's comments fit on the first.
  - &all_on_one_page
    tool: issue_read
    arguments: {method: get, owner: "{{ args.owner }}", repo: "{{ args.repo }}", issue_number: "{{ args.issue_number }}"}
    matches: "[]"
    inconclusive_when: result.?comments.orValue(0) > 100
  - &sets
    kind: set
    recovery: agent
    rollback: {strategy: manual_only, point_of_no_return: the earlier value is replaced}
  - &announced {strategy: manual_only, point_of_no_return: watchers are notified}
  - &commit
    # A commit that is built on a branch's head fails if another has moved the head.
    resource: '(args.owner + "/" + args.repo).lowerAscii() + "@" + args.branch'
    recovery: agent
    rollback: {strategy: manual_only, point_of_no_return: the commit is on the branch}

# The server marks all its reads itself.

tools:
  create_issue: *issue
  issue_write:
    cases:
      - {when: args.method == "create", <<: *issue}
      - {when: args.method == "update", kind: set}
    rollback: {strategy: none, point_of_no_return: the earlier values are replaced}
    drill:
      variables:
        owner: {about: the owner of a scratch repository}
        repo: {about: that repository's name}
      arguments: {method: create, owner: "{{ vars.owner }}", repo: "{{ vars.repo }}", title: "{{ token }}"}
      count:
        tool: list_issues
        arguments: {owner: "{{ vars.owner }}", repo: "{{ vars.repo }}", orderBy: CREATED_AT, direction: DESC, perPage: 100}
        effects: result.issues.filter(i, i.title.contains(token))

  add_issue_comment:
    rollback: *announced
    recovery: agent
    cases:
      # With a reaction it makes two writes. The reaction comes first, and may be repeated.
      - when: has(args.body) && !has(args.reaction)
        external_id: result.id
        outcomes: *outcomes
        reconcile: {settle: *settle, lookups: [*comments, *all_on_one_page]}

  create_pull_request:
    external_id: 'findAll(result.url, r"/(\d+)$")[0]'
    outcomes:
      - *bad_argument
      - {when: 'is_error && text.startsWith("failed to request reviewers")', outcome: partial_side_effect}
      - when: >-
          is_error && text.matches(r"^failed to create pull request: GitHub (API|secondary) rate limit exceeded")
        outcome: retryable_failure
      - when: >-
          is_error && text.matches(r"^failed to create pull request: (POST \S+: (40[134]|422) |Validation Failed)")
        outcome: validation_failure
    reconcile:
      settle: *settle
      lookups:
        - tool: list_pull_requests
          arguments: {owner: "{{ args.owner }}", repo: "{{ args.repo }}", state: all, sort: created, direction: desc, perPage: 20}
          before: true
          remember: math.greatest([0] + result.map(p, p.number))
          matches: >-
            result.filter(p, p.number > before && p.base.ref == args.base && p.head.ref == args.head.split(":").reverse()[0]
              && squash(unescape(p.title)) == squash(unescape(args.title)))
          id: match.number
          inconclusive_when: result.exists(p, p.number > before && args.head.endsWith(p.head.ref))
          next_page: 'size(result) > 0 && result.all(p, p.number > before) ? {"page": page + 1} : {}'
    rollback:
      strategy: compensate
      tool: update_pull_request
      arguments: {owner: "{{ args.owner }}", repo: "{{ args.repo }}", pullNumber: "{{ int(external_id) }}", state: closed}
      requires_human_review: true
      point_of_no_return: it is merged

  merge_pull_request:
    reconcile:
      lookups:
        - tool: pull_request_read
          arguments: {method: get, owner: "{{ args.owner }}", repo: "{{ args.repo }}", pullNumber: "{{ args.pullNumber }}"}
          before: true
          matches: 'result.merged ? [{"id": result.number}] : []'
    recovery: agent
    rollback: {strategy: none, point_of_no_return: the base branch has moved}

  create_branch:
    outcomes: *outcomes
    recovery: agent
    rollback: {strategy: manual_only, point_of_no_return: someone fetches the branch}
  # A repeat names the content that it replaces by a hash, so the server refuses one that is out of date.
  create_or_update_file: {<<: *commit, kind: act, outcomes: *outcomes}
  push_files: *commit
  delete_file: {<<: *commit, kind: set}

  update_issue_*: *sets
  update_pull_request: *sets
  update_pull_request_body: *sets
  update_pull_request_title: *sets
  update_pull_request_state: *sets
  update_pull_request_draft_state: *sets
  set_issue_fields: *sets
  reprioritize_sub_issue: *sets
  "*star_repository": *sets
  "*resolve_review_thread": *sets
  "*_reaction": *sets
  dismiss_notification: *sets
  manage_*_subscription: *sets

marking: "adds a visible `Onceward-Key:` line to each new issue, which tells it from another like it"
marked:
  create_issue: *marked_issue
  issue_write:
    cases:
      - {when: args.method == "create", <<: *marked_issue}
      - {when: args.method == "update", kind: set}
