doc: One tenant's site, with its settings.
vars:
  image:
  host:
  api:
  plan: free
  replicas: 1
inputs:
  namespace: k8s.namespace
defaults:
  inputs: {namespace: namespace}
instances:
  settings:
    unit: k8s.config-map
    args:
      data: {PLAN: "${{ vars.plan }}", API: "${{ vars.api }}"}
  web:
    unit: k8s.workload
    inputs: {config: settings}
    args:
      image: ${{ vars.image }}
      command: [sh, -c, 'echo "$PLAN plan, $API" > /tmp/index.html && exec httpd -f -p 8080 -h /tmp']
      replicas: ${{ vars.replicas }}
      ports: {http: 8080}
      env_from: [settings]
      termination_grace: 1s
      service: {}
      route: {hosts: ["${{ vars.host }}"]}
outputs:
  service: web.service
