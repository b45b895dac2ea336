# A small real application. Try it: stackwire dev examples/shop
format: 2
name: shop
defaults:
  inputs: {namespace: shop}
instances:
  cluster: {unit: k8s.existing-cluster}
  shop:
    unit: k8s.namespace
    inputs: {cluster: cluster}
    args: {isolated: true, pod_security: restricted}

  db: {unit: postgres.server}
  orders: {unit: postgres.database, inputs: {server: db}}
  cache: {unit: valkey.server}
  # The S3 server is outside the namespace and has `keep`, so that the backups survive a destroy.
  storage: {unit: s3.server, inputs: {cluster: cluster}, args: {keep: true}}
  receipts: {unit: s3.bucket, inputs: {server: storage}}
  backups: {unit: s3.bucket, inputs: {server: storage}}
  orders-backup: {unit: postgres.backup, inputs: {database: orders, bucket: backups}}

  code: {unit: image.build, args: {context: app}}
  migration:
    unit: k8s.workload
    inputs: {image: code, connections: [orders]}
    args:
      <<: &restricted
        pod_security: {non_root: true}
        security: {drop_capabilities: [ALL]}
      kind: Job
      args: [migrate]
  worker:
    unit: k8s.workload
    inputs: {image: code, connections: [orders, cache, receipts], after: [migration]}
    args: {<<: *restricted, args: [work]}
  web:
    unit: k8s.workload
    inputs: {image: code, connections: [orders, cache], after: [migration]}
    args:
      <<: *restricted
      args: [serve]
      ports: {http: 8080}
      probes: {readiness: {path: /, period: 2}}
      route: {hosts: [shop.localhost]}

environments:
  # For a cluster with no ingress controller, on your own domain. First run:
  #   stackwire secret set dns-key --env prod
  #   stackwire secret set registry --env prod
  prod:
    instances:
      registry:
        unit: image.registry
        args: {prefix: registry.example.com/shop, user: ci, password: {secret: registry}}
      code: {inputs: {registry: registry}}
      edge: {unit: traefik.controller, inputs: {cluster: cluster}, args: {redirect_to_https: true}}
      zone:
        unit: dns.rfc2136-zone
        args: {name: example.com, server: ns1.example.com, key_name: shop, key: {secret: dns-key}}
      certificate:
        unit: acme.certificate
        inputs: {zones: [zone]}
        args: {hosts: [shop.example.com, "*.shop.example.com"]}
      web:
        inputs: {gateway: edge, zones: [zone], certificate: certificate}
        args: {route: {hosts: [shop.example.com]}}
