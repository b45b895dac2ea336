# yaml-language-server: $schema=graph.schema.json
format: 2
name: NAME
instances:
  cluster:
    unit: k8s.existing-cluster
    # Name your own context here. With --sandbox, the sandbox is used instead.
    args: {context: my-cluster}
  web:
    unit: k8s.workload
    inputs: {cluster: cluster}
    args:
      image: busybox:stable
      command: [sh, -c, 'echo "$GREETING" > /tmp/index.html && exec httpd -f -p 8080 -h /tmp']
      ports: {http: 8080}
      env: {GREETING: hello}
      termination_grace: 1s  # httpd ignores SIGTERM
  web-service:
    unit: k8s.service
    inputs: {workload: web}
  site:
    unit: k8s.http-route
    inputs: {service: web-service}
    args: {hosts: [NAME.localhost]}
