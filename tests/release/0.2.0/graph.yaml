format: 2
name: specimen
backend: file://state
vars:
  tag:
  tenants: {acme: {plan: gold}, globex: {plan: free}}
units:
  specimen.tenant: tenant.yaml
defaults:
  inputs: {namespace: space}
instances:
  cluster:
    unit: k8s.existing-cluster
    args: {kubeconfig: kubeconfig, routing_apis: [ingress], quirks: {runs_pods: false}}
  space: {unit: k8s.namespace, inputs: {cluster: cluster}, args: {name: specimen-0-2-0}}
  keys:
    unit: k8s.secret
    args: {data: {TOKEN: {secret: token}}, generated: {PASSWORD: 16}}
  settings: {unit: k8s.config-map, args: {files: {tenant.yaml: tenant.yaml}}}
  db: {unit: postgres.server}
  cache: {unit: valkey.server}
  front:
    id: web
    unit: k8s.workload
    inputs: {config: [keys, settings], connections: [db, cache]}
    args:
      image: busybox:${{ vars.tag }}
      ports: {http: 8080}
      env: {TOKEN: {config: keys}, DATABASE_URL: {connection: db}}
      mounts: {/etc/settings: settings}
      route: {hosts: [specimen.example.com]}
  tenant:
    unit: specimen.tenant
    for_each: ${{ vars.tenants }}
    args: {plan: "${{ each.value.plan }}", api: "${{ from.front.service.name }}"}
exports: {namespace: space, keys: keys}
environments:
  "pr-*":
    instances:
      tenant: {enabled: false}
  prod:
    vars: {tag: stable}
    instances:
      front: {protect: true, args: {replicas: 3}}
