# A second team's graph, which deploys into a namespace that examples/platform exports.
# Run examples/platform first, then:
#   stackwire run-graph examples/billing --sandbox
format: 2
name: billing

imports:
  platform: {graph: ../platform}  # Imports from the environment with the same name.

instances:
  invoices:
    unit: k8s.workload
    inputs: {namespace: platform.namespace}
    args:
      image: busybox:stable
      command: [sh, -c, 'wget -O /tmp/index.html "$API" && exec httpd -f -p 8080 -h /tmp']
      env: {API: "http://${{ from.platform.api.name }}:8080"}
      ports: {http: 8080}
      termination_grace: 1s
      service: {}
      route: {hosts: [billing.localhost]}

environments:
  staging:
    instances:
      invoices: {args: {route: {hosts: [billing.staging.example.com]}}}
  prod:
    instances:
      invoices: {args: {route: {hosts: [billing.example.com]}}}
