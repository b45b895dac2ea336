# A site that calls an API, which counts visits in a store. All three use busybox, so they run in the sandbox:
#   stackwire run-graph examples/three-tier --sandbox
format: 1
name: three-tier

x-cgi: &cgi
  image: busybox:stable
  command: [sh, -c, 'cp -rL /code /tmp/cgi-bin && chmod +x /tmp/cgi-bin/* && exec httpd -f -p 8080 -h /tmp']
  ports: {http: 8080}
  probes: {readiness: {period: 1}}
  termination_grace: 1s

instances:
  cluster:
    unit: k8s.existing-cluster
    args: {context: my-cluster}

  # In this isolated namespace, only wired workloads can connect, so the site cannot reach the store.
  visits:
    unit: k8s.namespace
    inputs: {cluster: cluster}
    args: {isolated: true}

  code:
    unit: k8s.config-map
    inputs: {namespace: visits}
    args:
      data:
        count: |
          #!/bin/sh
          [ "$HTTP_X_TOKEN" = "$TOKEN" ] || exit 1
          echo >> /data/visits
          printf 'Content-Type: text/plain\n\n%s' "$(wc -l < /data/visits)"
        visit: |
          #!/bin/sh
          printf 'Content-Type: text/plain\n\n'
          wget -qO- --header "X-Token: $TOKEN" "$STORE/cgi-bin/count"
        index: |
          #!/bin/sh
          printf 'Content-Type: text/plain\n\nVisit number %s\n' "$(wget -qO- "$API/cgi-bin/visit")"

  token:
    unit: k8s.secret
    inputs: {namespace: visits}
    args: {generated: {TOKEN: 32}}

  store:
    unit: k8s.workload
    inputs: {namespace: visits, config: [code, token]}
    args:
      <<: *cgi
      kind: StatefulSet
      claims: {data: {size: 10Mi}}
      mounts: {/code: code, /data: data}
      env_from: [token]
      service: {}

  api:
    unit: k8s.workload
    inputs: {namespace: visits, config: [code, token], services: [store]}
    args:
      <<: *cgi
      replicas: 2
      mounts: {/code: code}
      env: {STORE: {service: store, value: url}, TOKEN: {config: token}}
      service: {}

  site:
    unit: apps.web-app
    inputs: {namespace: visits, config: [code], services: [api]}
    args:
      <<: *cgi
      mounts: {/code: code}
      env: {API: {service: api, value: url}}
      route: {hosts: [visits.localhost], path: /cgi-bin/index}
