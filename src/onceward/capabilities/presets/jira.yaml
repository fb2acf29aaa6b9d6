# The Jira tools of mcp-atlassian

signature:
  jira_create_issue: [project_key, summary, issue_type, description]
  jira_add_comment: [issue_key]
  jira_search: [jql, fields, limit]


anchors:
  # Nothing that Jira answers is definite: 403 and 503 read the same, and the server reports a failed read-back as a
  # failed write. These few are raised before it sends anything.
  - &outcomes
    - when: >-
        is_error && text.matches(r"^Error calling tool '\w+': Cannot [a-z ]+ in read-only mode\.$")
      outcome: permission_denied
    - when: >-
        is_error && text.matches(r"^Error calling tool '\w+': ((Project key|Summary|Issue type) is required to create an"
        + r"|additional_fields is not valid JSON|Parsed additional_fields is not|Invalid JSON in issues)")
      outcome: validation_failure
  # So ordinary mistakes are doubts too, and the agent must be able to settle them.
  - &write {outcomes: *outcomes, recovery: agent}
  - &sets
    <<: *write
    kind: set
    rollback: {strategy: manual_only, point_of_no_return: watchers are notified}
  - &adds
    <<: *write
    rollback: {strategy: manual_only, point_of_no_return: watchers are notified}

# The server marks all its reads itself.

tools:
  jira_create_issue:
    <<: *write
    external_id: json(text).issue.key
    rollback:
      strategy: compensate
      tool: jira_delete_issue
      arguments: {issue_key: "{{ external_id }}"}
      requires_human_review: true
      point_of_no_return: someone starts work on it; watchers are notified at once
  jira_add_comment:
    <<: *adds
    external_id: json(text).id
    drill:
      variables:
        issue: {about: the key of a scratch issue}
      arguments: {issue_key: "{{ vars.issue }}", body: "{{ token }}"}
      count:
        tool: jira_get_issue
        arguments: {issue_key: "{{ vars.issue }}", fields: comment, comment_limit: 100}
        effects: json(text).?comments.orValue([]).filter(c, c.body.contains(token))
  jira_batch_create_issues: *adds
  jira_add_worklog: *adds
  # A transition or an update can bring a comment or an attachment with it.
  jira_transition_issue: {<<: *sets, kind: act}
  jira_update_issue: {<<: *sets, kind: act, resource: args.issue_key.upperAscii()}
  jira_create_issue_link: *adds
  jira_delete_issue: {<<: *sets, rollback: {strategy: none, point_of_no_return: the issue is deleted}}
  jira_assign_issue: *sets
  jira_edit_comment: *sets
  jira_link_to_epic: *sets
  jira_*_watcher: *sets

# No lookup has a `settle`. The server retries a 429 for a long time, search lags by no known bound, and comments that
# cannot be fetched are shown as none.
marking: "adds an `Onceward-Key:` line to each new issue and comment, by which a doubtful one is found"
marked:
  jira_create_issue:
    send_key: {append_to: description}
    reconcile:
      lookups:
        - tool: jira_search
          arguments: {jql: 'description ~ "{{ key }}"', fields: "summary,description", limit: 10}
          matches: json(text).issues.filter(i, i.?description.orValue("").contains(key))
          id: match.key
  jira_add_comment:
    send_key: {append_to: body}
    reconcile:
      lookups:
        - tool: jira_get_issue
          arguments: {issue_key: "{{ args.issue_key }}", fields: comment, comment_limit: 100, update_history: false}
          matches: json(text).?comments.orValue([]).filter(c, c.body.contains(key))
