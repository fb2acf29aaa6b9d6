# @notionhq/notion-mcp-server

signature:
  API-post-page: [parent, properties]
  API-post-search: [query]

anchors:
  - &listing
    before: true
    next_page: 'result.has_more ? {"start_cursor": result.next_cursor} : {}'
  - &sets
    kind: set
    recovery: agent
    rollback: {strategy: manual_only, point_of_no_return: the earlier value leaves the page's history}

# The server marks its other reads itself, but calls every POST destructive.
reads: [API-post-search, API-query-data-source]

tools:
  # Each tool makes one request, and hands Notion's error on as a plain result. Any that is not listed here is a
  # doubt on a tool that creates, and passes through on the others.
  API-*:
    outcomes:
      - when: type(result) == map && result.?object == optional.of("error") && result.status in [429]
        outcome: retryable_failure
      - when: type(result) == map && result.?object == optional.of("error") && result.status in [401, 403]
        outcome: permission_denied
      - when: type(result) == map && result.?object == optional.of("error") && result.status in [400, 404]
        outcome: validation_failure

  # No lookup has a `settle`, since Notion gives no bound on how late a write can show.
  API-post-page:
    external_id: result.id
    recovery: agent
    cases:
      - when: has(args.parent.page_id)
        # A child page is known only by its title.
        resource: args.parent.page_id.replace("-", "")
        reconcile:
          lookups:
            - <<: *listing
              tool: API-get-block-children
              arguments: {block_id: "{{ args.parent.page_id }}", page_size: 100}
              matches: >-
                cel.bind(title, args.properties.title,
                  result.results.filter(b, b.type == "child_page" && b.child_page.title
                    == (type(title) == list ? title : title.title).map(t, t.text.content).join()))
    rollback:
      strategy: compensate
      tool: API-patch-page
      arguments: {page_id: "{{ external_id }}", in_trash: true}
      point_of_no_return: someone edits the page
  API-create-a-comment:
    external_id: result.id
    recovery: agent
    reconcile:
      lookups:
        - <<: *listing
          tool: API-retrieve-a-comment
          arguments: {block_id: "{{ args.parent.page_id }}", page_size: 100}
          matches: >-
            result.results.filter(c, c.rich_text.map(t, t.plain_text).join() == args.rich_text.map(t, t.text.content).join())
    rollback: {strategy: manual_only, point_of_no_return: the page's followers are notified}
    drill:
      variables:
        page: {about: the id of a scratch page}
      arguments: {parent: {page_id: "{{ vars.page }}"}, rich_text: [{text: {content: "{{ token }}"}}]}
      count:
        tool: API-retrieve-a-comment
        arguments: {block_id: "{{ vars.page }}", page_size: 100}
        effects: result.results.filter(c, c.rich_text.exists(t, t.plain_text.contains(token)))
        next_page: 'result.has_more ? {"start_cursor": result.next_cursor} : {}'
  API-patch-block-children:
    recovery: agent
    rollback: {strategy: manual_only, point_of_no_return: someone edits the blocks}
  # It can insert text as well as replace it.
  API-update-page-markdown: {<<: *sets, kind: act}
  API-patch-page: *sets
  API-update-a-block: *sets
  API-move-page: *sets
  API-delete-a-block: *sets
