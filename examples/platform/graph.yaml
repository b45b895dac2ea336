# A whole company's setup, with several environments. Try it:
#   stackwire run-graph examples/platform --sandbox --var tag=stable
format: 2
name: platform

vars:
  tag:  # CI passes the image tag. Without --var, a run keeps the tag that was last deployed.
  context: staging
  domain: platform.localhost
  tenants:
    acme: {plan: gold, replicas: 2}
    globex: {plan: gold, replicas: 1}
    hooli: {plan: silver, replicas: 1}
    initech: {plan: silver, replicas: 1}
    massive: {plan: silver, replicas: 1}
    soylent: {plan: free, replicas: 1}
    stark: {plan: free, replicas: 1}
    tyrell: {plan: free, replicas: 1}
    umbrella: {plan: free, replicas: 1}
    wonka: {plan: free, replicas: 1}

units:
  platform.tenant: tenant.yaml

defaults:
  inputs: {namespace: shop}

instances:
  cluster:
    unit: k8s.existing-cluster
    args: {context: "${{ vars.context }}"}
  shop:
    unit: k8s.namespace
    inputs: {cluster: cluster}
    args: {name: "shop-${{ environment }}"}
  keys:
    unit: k8s.secret
    args: {generated: {SESSION_KEY: 32}}

  # A new tag creates a new Job. The API is updated only after that Job has succeeded.
  migrate:
    unit: k8s.workload
    args:
      kind: Job
      image: busybox:${{ vars.tag }}
      command: [echo, migrated]
  api:
    unit: k8s.workload
    inputs: {after: migrate, config: keys}
    args:
      image: busybox:${{ vars.tag }}
      command: [sh, -c, 'echo "api in $STAGE" > /tmp/index.html && exec httpd -f -p 8080 -h /tmp']
      ports: {http: 8080}
      env: {STAGE: "${{ environment }}", DEBUG: "1"}
      env_from: [keys]
      termination_grace: 1s
      service: {}
      route: {hosts: ["api.${{ vars.domain }}"]}

  tenant:  # A loop, which creates tenant/acme, tenant/globex and so on.
    unit: platform.tenant
    for_each: ${{ vars.tenants }}
    args:
      image: busybox:${{ vars.tag }}
      host: ${{ each.key }}.${{ vars.domain }}
      plan: ${{ each.value.plan }}
      replicas: ${{ each.value.replicas }}
      api: http://${{ from.api.service.name }}:8080

exports:  # examples/billing imports these outputs.
  namespace: shop
  api: api.service

environments:
  staging:
    vars: {domain: staging.example.com}

  "pr-*":  # --env pr-124
    extends: staging
    disposable: true  # destroy and --prune may delete this environment's data.
    vars: {domain: "${{ environment }}.example.com"}
    instances:
      tenant: {for_each: {demo: {plan: free, replicas: 1}}}

  prod:
    vars: {context: production, domain: example.com}
    instances:
      shop: {protect: true}
      api: {args: {replicas: 3, env: {DEBUG: null}}}
      tenant/acme/web: {args: {resources: {requests: {memory: 64Mi}}}}
      backup:  # Only prod has it.
        unit: k8s.workload
        args:
          kind: CronJob
          job: {schedule: 0 3 * * *}
          image: busybox:${{ vars.tag }}
          command: [echo, backed up]
