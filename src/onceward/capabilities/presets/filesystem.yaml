# @modelcontextprotocol/server-filesystem

signature:
  edit_file: [path, edits, dryRun]
  write_file: [path, content]

anchors:
  - &write
    # An edit rewrites the whole file, and a file has many spellings, so all writes take turns.
    resource: '"files"'
    recovery: agent
  # Each of these is raised before a byte is written, or by the one system call that would have made the change.
  - &denied
    when: >-
      is_error && text.matches(r'^(Error: )?(Access denied - |(EACCES|EPERM|EROFS): [^,]*, (open|rename|realpath) )')
    outcome: permission_denied
  - &invalid
    when: >-
      is_error && text.matches(r'^(Error: )?(Could not find exact match for edit:|Destination already exists: '
      + r'|Parent directory does not exist: |Ambiguous Unicode path component: '
      + r'|(ENOENT|ENOTDIR|EISDIR|EINVAL|EXDEV|ENAMETOOLONG): [^,]*, (open|read|stat|lstat|rename|realpath|scandir)\b)')
    outcome: validation_failure
  - &missing >-
    is_error && text.matches(r'^(Error: )?(ENOENT: |Parent directory does not exist: )')
  - &folder
    dir: {about: a scratch folder that the server may write to, default: .}  # the first that it is allowed
  - &file "{{ vars.dir }}/{{ token }}.txt"
  - &count
    tool: read_text_file
    arguments: {path: *file}
    effects: size(text.split(token)) - 1
    absent_when: *missing

reads: [read_file, read_text_file, read_media_file, read_multiple_files, list_directory, list_directory_with_sizes,
        list_allowed_directories, directory_tree, search_files, get_file_info]

tools:
  write_file:
    <<: *write
    kind: set
    outcomes: [*denied, *invalid]
    reconcile:
      settle: 5s
      lookups:
        - tool: read_text_file
          arguments: {path: "{{ args.path }}"}
          before: true
          remember: 'is_error ? "" : digest(text)'
          matches: 'text == args.content ? [{"id": args.path}] : []'
          unique: true
          absent_when: *missing
          # Someone else has written since, perhaps over this write.
          inconclusive_when: 'before != (is_error ? "" : digest(text))'
    rollback: {strategy: none, point_of_no_return: the file's earlier content is replaced}
    drill:
      variables: *folder
      arguments: {path: *file, content: "{{ token }}"}
      count: *count

  # It has no `kind`, so its lookup makes it a create: a repeat is replayed while the edit is in place, and else runs.
  edit_file:
    <<: *write
    outcomes: [*denied, *invalid]
    cases:
      - {when: args.dryRun, mode: read}
    reconcile:
      settle: 5s
      lookups:
        # Found if the file is exactly what the edits make of it, absent if it is exactly what it was.
        - tool: read_text_file
          arguments: {path: "{{ args.path }}"}
          before: true
          remember: >-
            {"was": digest(text),
             "becomes": [replaceEach(text.replace("\r\n", "\n"),
               args.edits.map(e, [e.oldText.replace("\r\n", "\n"), e.newText.replace("\r\n", "\n")]))
             ].filter(edited, edited != null).map(edited, digest(edited))}
          matches: 'digest(text) in before.becomes ? [{"id": args.path}] : []'
          unique: true
          inconclusive_when: digest(text) != before.was
    rollback: {strategy: manual_only, point_of_no_return: the file is replaced; the result's diff shows what it held}
    drill:
      variables: *folder
      setup:
        - {tool: write_file, arguments: {path: *file, content: "end\n"}}
      arguments: {path: *file, edits: [{oldText: end, newText: "{{ token }}\nend"}]}
      count: *count

  create_directory:
    <<: *write
    kind: set
    outcomes:
      - *denied
      - *invalid
      - {when: 'is_error && text.matches(r"^(Error: )?EEXIST: ")', outcome: validation_failure}
    reconcile:
      settle: 5s
      lookups:
        - tool: get_file_info
          arguments: {path: "{{ args.path }}"}
          matches: 'text.contains("isDirectory: true") ? [{"id": args.path}] : []'
          unique: true
          absent_when: *missing
    rollback: {strategy: manual_only, point_of_no_return: the folder exists; the server cannot remove one}
    drill:
      variables: *folder
      arguments: {path: "{{ vars.dir }}/{{ token }}"}
      count: {tool: get_file_info, arguments: {path: "{{ args.path }}"}, effects: "1", absent_when: *missing}

  move_file:
    <<: *write
    kind: act
    outcomes: [*denied, *invalid]
    reconcile:
      settle: 5s
      lookups:
        - tool: get_file_info
          arguments: {path: "{{ args.destination }}"}
          before: true
          remember: '!is_error'
          matches: 'before || page == 2 ? [] : [{"id": args.destination}]'
          # While the source is there too, someone else may have made the destination.
          next_page: 'page == 1 ? {"path": args.source} : {}'
          unsure_when: page == 2
          absent_when: *missing
          # Older servers replace a destination that exists.
          inconclusive_when: before != false
        # It is absent only while the source is still there.
        - tool: get_file_info
          arguments: {path: "{{ args.source }}"}
          matches: "[]"
          absent_when: *missing
          inconclusive_when: is_error
    rollback:
      strategy: compensate
      tool: move_file
      arguments: {source: "{{ args.destination }}", destination: "{{ args.source }}"}
      point_of_no_return: another file takes either name
    drill:
      variables: *folder
      setup:
        - {tool: write_file, arguments: {path: "{{ vars.dir }}/{{ token }}.old", content: "{{ token }}"}}
      arguments: {source: "{{ vars.dir }}/{{ token }}.old", destination: *file}
      count: *count
