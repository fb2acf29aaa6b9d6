# gitea-mcp, the Python package

whole: true
signature:
  create_issue: [owner, repo, title, body]
  list_issues: [owner, repo, state, page, limit]
  add_comment: [owner, repo, issue_number, body]


anchors:
  # The server sends a POST once, unless Gitea answers 429, and any GET comes before it. It resends a PUT by itself,
  # so that an error from one proves nothing.
  - &denied
    # Older Giteas add the assignees after they have made the issue.
    when: >-
      is_error && !has(args.assignees) && text.matches(r"^Error calling tool '\w+': \[(GET|POST) \S+\] 40[13]: ")
    outcome: permission_denied
  - &invalid
    when: >-
      is_error && text.matches(r"^Error calling tool '\w+': (\[(GET|POST) \S+\] (404|405|409|422|423): |Labels not found)")
    outcome: validation_failure
  - &busy
    when: >-
      is_error && text.matches(r"^Error calling tool '\w+': (\[(GET|POST) \S+\] 429: |All connection attempts failed$)")
    outcome: retryable_failure
  - &post [*denied, *invalid, *busy]
  # The server gives a request up after 30 s, and Gitea may go on with it.
  - &settle 60s

  # Listings come newest first. Whatever has a higher number than any before the send is new.
  - &newest
    arguments: {owner: "{{ args.owner }}", repo: "{{ args.repo }}", state: all, limit: 20}
    before: true
    remember: math.greatest([0] + result.result.map(i, i.number))
    id: match.number
    next_page: >-
      size(result.result) > 0 && result.result.all(i, before == null || i.number > before) ? {"page": page + 1} : {}
  - &everything
    arguments: {owner: "{{ args.owner }}", repo: "{{ args.repo }}", limit: 50}
    before: true
    next_page: 'size(result.result) > 0 ? {"page": page + 1} : {}'
  - &comments
    before: true
    remember: math.greatest([0] + result.comments_list.map(c, c.id))
    matches: result.comments_list.filter(c, c.id > before && c.body.trim() == args.body.trim())
    inconclusive_when: >-
      result.comments_list.exists(c, c.id > before && (c.updated_at != c.created_at || squash(c.body) == squash(args.body)))
  - &announced {strategy: manual_only, point_of_no_return: watchers are notified}

  - &variables
    owner: {about: the owner of a scratch repository}
    repo: {about: "that repository's name; it needs a first commit"}
  - &repo {owner: "{{ vars.owner }}", repo: "{{ vars.repo }}"}
  - &pages
    arguments: {<<: *repo, limit: 50}
    next_page: 'size(result.result) > 0 ? {"page": page + 1} : {}'

reads: [list_issues, get_issue, list_repos, list_labels, list_milestones, list_branches, list_pull_requests,
        get_pull_request, list_releases, read_file, get_server_info, get_server_version]

tools:
  create_issue:
    external_id: result.number
    outcomes: *post
    reconcile:
      settle: *settle
      lookups:
        - <<: *newest
          tool: list_issues
          matches: >-
            result.result.filter(i, i.number > before
              && i.title.trim() == args.title.trim() && i.body.trim() == args.?body.orValue("").trim())
          # A new issue may be this one if it is like it, or has changed since it was made.
          inconclusive_when: >-
            result.result.exists(i, i.number > before && (i.updated_at != i.created_at
              || squash(args.title).startsWith(squash(i.title))
              || squash(i.title).contains(squash(args.title)) || squash(i.body).contains(squash(args.?body.orValue("")))))
    rollback:
      strategy: compensate
      tool: update_issue
      arguments: {owner: "{{ args.owner }}", repo: "{{ args.repo }}", issue_number: "{{ int(external_id) }}", state: closed}
      point_of_no_return: someone starts work on it; watchers are notified at once
    drill:
      variables: *variables
      arguments: {<<: *repo, title: "{{ token }}", body: "Made by {{ token }}"}
      count:
        <<: *pages
        tool: list_issues
        arguments: {<<: *repo, state: all, limit: 50}
        effects: result.result.filter(i, i.title.contains(token))

  update_issue:
    kind: set
    resource: '(args.owner + "/" + args.repo).lowerAscii() + "#" + string(int(args.issue_number))'
    outcomes:
      - when: >-
          is_error && text.matches(r"^Error calling tool '\w+': \[PATCH \S+\] 40[13]: ") && !has(args.assignees)
        outcome: permission_denied
      - when: >-
          is_error && text.matches(r"^Error calling tool '\w+': \[PATCH \S+\] 404: ")
        outcome: validation_failure
    recovery: agent
    rollback: *announced

  add_comment:
    external_id: result.id
    outcomes: *post
    reconcile:
      settle: *settle
      lookups:
        - <<: *comments
          tool: get_issue
          arguments: {owner: "{{ args.owner }}", repo: "{{ args.repo }}", issue_number: "{{ args.issue_number }}"}
    rollback: *announced
    drill:
      variables: *variables
      # So that there is a first issue. A comment on a new one would leave lost issues beside it in doubt.
      setup:
        - {tool: create_issue, arguments: {<<: *repo, title: "Before {{ token }}", body: "Precedes {{ token }}"}}
      arguments: {<<: *repo, issue_number: 1, body: "{{ token }}"}
      count:
        tool: get_issue
        arguments: {<<: *repo, issue_number: 1}
        effects: result.comments_list.filter(c, c.body.contains(token))

  add_comment_on_pr:
    external_id: result.id
    outcomes: *post
    reconcile:
      settle: *settle
      lookups:
        - <<: *comments
          tool: get_pull_request
          arguments: &pull {owner: "{{ args.owner }}", repo: "{{ args.repo }}", pull_number: "{{ args.pull_number }}"}
    rollback: *announced

  create_pr:
    external_id: result.number
    outcomes: *post
    reconcile:
      settle: *settle
      lookups:
        - <<: *newest
          tool: list_pull_requests
          matches: >-
            result.result.filter(p, p.number > before && p.title.trim() == args.title.trim()
              && p.base.label == args.base && p.head.label == args.head.split(":").reverse()[0])
          inconclusive_when: >-
            result.result.exists(p, p.number > before
              && (args.head.endsWith(p.head.label) || squash(p.title) == squash(args.title)))
    rollback: *announced

  merge_pr:
    outcomes: *post
    reconcile:
      settle: 5m
      lookups:
        # The server reports each merge that works as an error, since Gitea answers it with no body.
        - tool: get_pull_request
          arguments: *pull
          before: true
          matches: 'result.merged ? [{"id": result.merge_commit_sha}] : []'
    rollback: {strategy: none, point_of_no_return: the base branch has moved}

  create_branch:
    outcomes: *post
    reconcile:
      settle: *settle
      lookups:
        - <<: *everything
          tool: list_branches
          matches: result.result.filter(b, b.name == args.new_branch_name)
          id: match.name
    rollback: {strategy: manual_only, point_of_no_return: someone fetches the branch}
    drill:
      variables: *variables
      arguments: {<<: *repo, new_branch_name: "{{ token }}"}
      count: {<<: *pages, tool: list_branches, effects: "result.result.filter(b, b.name.contains(token))"}

  commit_changes:
    external_id: result.commit.sha
    # Two commits at once to one branch make one of them fail.
    resource: '(args.owner + "/" + args.repo).lowerAscii() + "@" + args.branch'
    outcomes: [*denied, *invalid]
    reconcile:
      settle: 3m
      lookups:
        - tool: read_file
          arguments: {owner: "{{ args.owner }}", repo: "{{ args.repo }}", path: "{{ args.path }}", ref: "{{ args.branch }}"}
          before: true
          remember: 'is_error ? "" : result.last_commit_sha'
          matches: 'result.last_commit_sha != before && result.text == args.content ? [{"id": result.last_commit_sha}] : []'
          absent_when: >-
            is_error && text.matches(r"^Error calling tool '\w+': \[GET \S+\] 404: ")
          # A commit that changes nothing does not show in the file.
          inconclusive_when: 'is_error ? before != "" : result.last_commit_sha != before || result.text == args.content'
    rollback: {strategy: manual_only, point_of_no_return: the commit is on the branch}

  create_release:
    external_id: result.id
    outcomes: *post
    reconcile:
      settle: *settle
      lookups:
        - <<: *everything
          tool: list_releases
          matches: result.result.filter(r, r.tag_name == args.tag_name)
    rollback: *announced

marking: "adds an `Onceward-Key:` line to each issue, pull request and comment, which tells it from another like it"
marked:
  create_issue:
    send_key: {append_to: body}
    reconcile:
      lookups:
        - <<: *newest
          tool: list_issues
          matches: result.result.filter(i, i.body.contains(key))
          # An edit may have removed the key.
          inconclusive_when: >-
            result.result.exists(i, i.number > before && !i.body.contains("Onceward-Key: ")
              && i.updated_at != i.created_at)
  create_pr: {send_key: {append_to: body}}
  add_comment*: {send_key: {append_to: body}}
