# yaml-language-server: $schema=graph.schema.json
format: 2
name: NAME
defaults:
  inputs: {cluster: cluster}
instances:
  cluster:
    unit: k8s.existing-cluster
    # Name your own context here. With --sandbox, the sandbox is used instead.
    args: {context: my-cluster}
  code:
    # Outside the sandbox, wire an image.registry to the input `registry`.
    unit: image.build
    args: {context: .}
  web:
    unit: k8s.workload
    inputs: {image: code}
    args:
      ports: {http: NUMBER}
      env: {PORT: "NUMBER"}
      route: {hosts: [NAME.localhost]}
