# @modelcontextprotocol/server-memory

whole: true
signature:
  create_entities: [entities]
  add_observations: [observations]
  open_nodes: [names]


anchors:
  - &write
    # Each write loads the graph, changes it and replaces its file, so that parallel writes lose each other.
    resource: '"graph"'
    # The server skips what the graph already has, so a lookup needs only to show that the graph is as asked.
    kind: set
    recovery: agent
  - &lookup {tool: open_nodes, unique: true}
  - &gone {strategy: none, point_of_no_return: it is deleted from the graph's file}
  - &node {tool: create_entities, arguments: {entities: [{name: "{{ token }}", entityType: drill, observations: [old]}]}}
  - &count {tool: open_nodes, arguments: {names: ["{{ token }}"]}}

reads: [read_graph, search_nodes, open_nodes]

tools:
  create_entities:
    <<: *write
    reconcile:
      settle: 5s
      lookups:
        - <<: *lookup
          arguments: {names: "{{ args.entities.map(e, e.name) }}"}
          matches: >-
            args.entities.all(e, result.entities.exists(n, n.name == e.name))
            ? [{"nodes": result.entities.map(n, n.name)}] : []
    rollback:
      # The result lists only what the call added, so that nothing older is removed.
      strategy: compensate
      tool: delete_entities
      arguments: {entityNames: "{{ result.entities.map(e, e.name) }}"}
      requires_human_review: true
      point_of_no_return: other writes add to these entities
    drill:
      arguments:
        entities:
          - {name: "{{ token }}", entityType: drill, observations: []}
          - {name: "{{ token }}-2", entityType: drill, observations: []}
      count: {tool: search_nodes, arguments: {query: "{{ token }}"}, effects: result.entities}
      expect: 2
      partial: {entities: "{{ [args.entities[0]] }}"}

  create_relations:
    <<: *write
    reconcile:
      settle: 5s
      lookups:
        # `open_nodes` leaves out a relation between names that are not entities.
        - tool: read_graph
          unique: true
          matches: >-
            args.relations.all(a, result.relations.exists(r,
              r.from == a.from && r.to == a.to && r.relationType == a.relationType)) ? [{"links": args.relations}] : []
    rollback:
      strategy: compensate
      tool: delete_relations
      arguments: {relations: "{{ result.relations }}"}
      point_of_no_return: other writes rely on these relations
    drill:
      setup: [*node]
      arguments: {relations: [{from: "{{ token }}", to: "{{ token }}", relationType: drill}]}
      count: {<<: *count, effects: result.relations}

  add_observations:
    <<: *write
    outcomes:
      - when: 'is_error && text.matches(r"(?s)^(Error: )?Entity with name .* not found$")'
        outcome: validation_failure
    reconcile:
      settle: 5s
      lookups:
        - <<: *lookup
          arguments: {names: "{{ args.observations.map(o, o.entityName) }}"}
          matches: >-
            args.observations.all(o, result.entities.exists(n,
              n.name == o.entityName && o.contents.all(c, c in n.observations)))
            ? [{"nodes": result.entities.map(n, n.name)}] : []
    rollback:
      strategy: compensate
      tool: delete_observations
      arguments:
        deletions: '{{ result.results.map(r, {"entityName": r.entityName, "observations": r.addedObservations}) }}'
      point_of_no_return: other writes rely on these observations
    drill:
      setup: [*node]
      arguments: {observations: [{entityName: "{{ token }}", contents: [new]}]}
      count: {<<: *count, effects: 'result.entities[0].observations.filter(o, o == "new")'}

  delete_entities:
    <<: *write
    reconcile:
      settle: 5s
      lookups:
        - tool: read_graph
          unique: true
          matches: >-
            result.entities.exists(n, n.name in args.entityNames)
            || result.relations.exists(r, r.from in args.entityNames || r.to in args.entityNames)
            ? [] : [{"deleted": args.entityNames}]
    rollback: *gone
    drill:
      setup: [*node]
      arguments: {entityNames: ["{{ token }}"]}
      count: {<<: *count, effects: 1 - size(result.entities)}

  delete_observations:
    <<: *write
    reconcile:
      settle: 5s
      lookups:
        - <<: *lookup
          arguments: {names: "{{ args.deletions.map(d, d.entityName) }}"}
          matches: >-
            args.deletions.exists(d, result.entities.exists(n,
              n.name == d.entityName && d.observations.exists(o, o in n.observations)))
            ? [] : [{"deleted": args.deletions}]
    rollback: *gone
    drill:
      setup: [*node]
      arguments: {deletions: [{entityName: "{{ token }}", observations: [old]}]}
      count: {<<: *count, effects: "1 - size(result.entities[0].observations)"}

  delete_relations:
    <<: *write
    reconcile:
      settle: 5s
      lookups:
        - tool: read_graph
          unique: true
          matches: >-
            args.relations.exists(a, result.relations.exists(r,
              r.from == a.from && r.to == a.to && r.relationType == a.relationType))
            ? [] : [{"deleted": args.relations}]
    rollback: *gone
    drill:
      setup:
        - *node
        - tool: create_relations
          arguments: &relation {relations: [{from: "{{ token }}", to: "{{ token }}", relationType: drill}]}
      arguments: *relation
      count: {<<: *count, effects: 1 - size(result.relations)}
