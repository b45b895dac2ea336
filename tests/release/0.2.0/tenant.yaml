doc: A tenant's settings.
vars: {plan: , api: }
inputs: {namespace: k8s.namespace}
instances:
  plan:
    unit: k8s.config-map
    inputs: {namespace: namespace}
    args: {data: {PLAN: "${{ vars.plan }}", API: "${{ vars.api }}"}}
