format: 1
name: servers
instances:
  # Fill in your servers' addresses, and each server's /etc/ssh/ssh_host_ed25519_key.pub.
  control-1:
    unit: ssh.existing-server
    args:
      endpoint: 192.0.2.11
      key: ~/.ssh/id_ed25519
      host_key: ssh-ed25519 AAAAReplaceThis
  worker-1:
    unit: ssh.existing-server
    args:
      endpoint: 192.0.2.21
      key: ~/.ssh/id_ed25519
      host_key: ssh-ed25519 AAAAReplaceThis

  api:
    unit: net.load-balancer
    inputs: {server: control-1, backends: [control-1]}
  control-plane:
    unit: k8s.cluster
    inputs: {load_balancer: api, servers: [control-1]}
    args: {version: 1.34.3}
  cluster:
    unit: k8s.node-pool
    inputs: {cluster: control-plane, servers: [worker-1]}

  # A new cluster has no ingress controller. This controller listens on port 80 of each worker.
  traefik-account:
    unit: k8s.service-account
    inputs: {cluster: cluster}
    args:
      cluster_rules:
        - {verbs: [get, list, watch], resources: [services, secrets, configmaps, nodes]}
        - {verbs: [get, list, watch], resources: [endpointslices], groups: [discovery.k8s.io]}
        - {verbs: [get, list, watch], resources: [ingresses, ingressclasses], groups: [networking.k8s.io]}
        - {verbs: [update], resources: [ingresses/status], groups: [networking.k8s.io]}
  traefik:
    unit: k8s.workload
    inputs: {cluster: cluster, account: traefik-account}
    args:
      kind: DaemonSet
      image: traefik:v3.7.1
      command:
        - traefik
        - --global.checknewversion=false
        - --entrypoints.web.address=:80
        - --providers.kubernetesingress.ingressendpoint.hostname=hello.localhost
      host_network: true
      ports: {http: 80}
      probes: {readiness: {period: 2}}

  web:
    unit: k8s.workload
    inputs: {cluster: cluster, after: [traefik]}
    args:
      image: busybox:stable
      command: [sh, -c, 'echo "$GREETING" > /tmp/index.html && exec httpd -f -p 8080 -h /tmp']
      replicas: 2
      ports: {http: 8080}
      env: {GREETING: hello}
  web-service:
    unit: k8s.service
    inputs: {workload: web}
  site:
    unit: k8s.http-route
    inputs: {service: web-service}
    args: {hosts: [hello.localhost]}
