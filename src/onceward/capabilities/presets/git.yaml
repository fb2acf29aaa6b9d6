# mcp-server-git

signature:
  git_commit: [repo_path, message]
  git_log: [repo_path, max_count]

anchors:
  - &write
    # The index and HEAD are shared, and a repository has many spellings, so all writes take turns.
    resource: '"repository"'
    recovery: agent
  # Raised before the repository is touched. A path that is no repository is reported as just that path, made absolute.
  - &refused
    when: >-
      is_error && cel.bind(cause, findAll(text, r'(?s)^(?:Error executing tool \w+: )?(.*)')[0],
        cause == args.repo_path || cause.matches(r"^(/|\w:\\)[^\n:]*$")
        || cause.matches(r"^(Repository path '.*' is outside the allowed repository|Path '.*' is outside the repository"
          + r"|Invalid reference 'refs/heads/|Invalid (path|branch name|base branch): |No files provided to stage|No changes staged for commit"
          + r"|Cannot create branch '|HEAD is detached, so there is no|No item found with id |Ref '.*' did not resolve"
          + r"|Hook\('[^\n']*[/\\](pre-commit|commit-msg)(\.\w+)?'\) failed)"))
    outcome: validation_failure
  - &unborn >-
    is_error && text.matches(r"Reference at 'refs/heads/.*' does not exist$")
  - &commits
    tool: git_log
    arguments: {repo_path: "{{ args.repo_path }}", max_count: 20}
    before: true
    remember: 'is_error ? "" : findAll(text, r"(?m)^Commit: \W?([0-9a-f]+)")[0]'
    # The commits with this message since the one that was HEAD before the send. A hook may have added trailers.
    matches: >-
      before != "" && !text.contains(before) ? [] :
      findAll(before == "" ? text : text.split(before)[0],
              r"(?ms)^Commit: \W?([0-9a-f]+).*?^Message: (.*?)(?=^Commit: |\Z)")
      .filter(c, (c[1].trim() + "\n").startsWith(args.message.trim() + "\n")).map(c, {"id": c[0], "message": c[1]})
    absent_when: *unborn
    # It is absent only if HEAD has not moved.
    inconclusive_when: 'before != (is_error ? "" : findAll(text, r"(?m)^Commit: \W?([0-9a-f]+)")[0])'
  # HEAD is also where it was if the commit landed and another branch was then checked out.
  - &same_branch
    tool: git_branch
    arguments: {repo_path: "{{ args.repo_path }}", branch_type: local}
    before: true
    remember: findAll(text, r"(?m)^\* .*$")
    matches: "[]"
    inconclusive_when: before != findAll(text, r"(?m)^\* .*$")
  - &repo
    repo:
      about: the absolute path of a scratch repository with a commit
      default: >-
        {{ lists.range(size(server.args) - 1).filter(at, server.args[at] in ["--repository", "-r"])
           .map(at, server.args[at + 1]).filter(path, path.matches(r"^(/|\w:)"))[0] }}

reads: [git_status, git_diff, git_diff_staged, git_diff_unstaged, git_log, git_show, git_branch]

tools:
  git_commit:
    <<: *write
    external_id: 'findAll(text, r"with hash ([0-9a-f]+)")[0]'
    outcomes: [*refused]
    reconcile: {settle: 5s, lookups: [*commits, *same_branch]}
    rollback: {strategy: manual_only, point_of_no_return: the commit is pushed}
    drill:
      variables: *repo
      exclusive: true
      setup:
        - {file: "{{ vars.repo }}/{{ token }}.txt", text: "{{ token }}"}
        - {tool: git_add, arguments: {repo_path: "{{ vars.repo }}", files: ["{{ token }}.txt"]}}
      arguments: {repo_path: "{{ vars.repo }}", message: "Add {{ token }}"}
      count:
        tool: git_log
        arguments: {repo_path: "{{ vars.repo }}", max_count: 200}
        effects: size(text.split(token)) - 1
        absent_when: *unborn

  git_add:
    <<: *write
    kind: set
    outcomes:
      - *refused
      - when: >-
          is_error && text.matches(r"stderr: 'fatal: (pathspec '.*' did not match any files|Unable to create '.*index.lock')")
        outcome: validation_failure
    rollback: {strategy: manual_only, point_of_no_return: the files are committed}

  git_reset:
    <<: *write
    kind: set
    outcomes: [*refused]
    rollback: {strategy: manual_only, point_of_no_return: what was staged is unstaged}

  git_checkout:
    <<: *write
    kind: set
    cases:
      # These start from where HEAD is, so that each repeat moves on.
      - {when: 'args.branch_name.matches(r"^(HEAD|@)([~^]|@?\{)")', kind: act}
    outcomes:
      - *refused
      - when: >-
          is_error && text.matches(r"stderr: 'error: (pathspec '.*' did not match|.* would be overwritten by checkout"
          + r"|you need to resolve your current index first)")
        outcome: validation_failure
    reconcile:
      # No `settle`: being on another branch now does not show that it never switched.
      lookups:
        - tool: git_branch
          arguments: {repo_path: "{{ args.repo_path }}", branch_type: local}
          matches: 'findAll(text, r"(?m)^\* (.*)$").filter(name, name == args.branch_name).map(name, {"id": name})'
          unique: true
    rollback: {strategy: manual_only, point_of_no_return: work is done on the new branch}

  git_create_branch:
    <<: *write
    outcomes: [*refused]
    reconcile:
      settle: 5s
      lookups:
        - tool: git_branch
          arguments: {repo_path: "{{ args.repo_path }}", branch_type: local}
          before: true
          matches: 'findAll(text, r"(?m)^[*+ ] (.*)$").filter(name, name == args.branch_name).map(name, {"id": name})'
          # Git colours the names if it is configured to, always.
          inconclusive_when: text.contains("\u001b")
    rollback: {strategy: manual_only, point_of_no_return: the branch is pushed}
    drill:
      variables: *repo
      arguments: {repo_path: "{{ vars.repo }}", branch_name: "{{ token }}"}
      count:
        tool: git_branch
        arguments: {repo_path: "{{ vars.repo }}", branch_type: local}
        effects: size(text.split(token)) - 1

# From here on the server itself refuses an empty commit and a branch that exists, so a repeat that it takes is new work.
since:
  version: [2026, 10, 19]
  tools:
    git_commit: {repeat: run_if_seen}
    git_create_branch: {repeat: run_if_seen}

marking: "adds an `Onceward-Key:` trailer to each commit message, which tells a commit from another with the same message"
marked:
  git_commit:
    send_key: {append_to: message}
