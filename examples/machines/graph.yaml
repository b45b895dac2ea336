format: 2
name: machines
instances:
  cloud:
    unit: aws.compute
    args:
      region: eu-west-1
      admin_ranges: [203.0.113.0/24]  # Replace with the IP range that you run Stackwire from.
      public_ports: [30080]
  cluster:
    unit: k8s.provisioned-cluster
    inputs: {compute: cloud}
    args:
      version: 1.34.3
      pools:
        web: {count: 1, node_size: standard-4, storage_size: 80Gi}
  web:
    unit: k8s.workload
    inputs: {cluster: cluster}
    args:
      image: busybox:stable
      command: [sh, -c, 'echo hello > /tmp/index.html && exec httpd -f -p 8080 -h /tmp']
      replicas: 2
      ports: {http: 8080}
      disruption_budget: {max_unavailable: 1}
      service: {external: true, ports: [{node_port: 30080}]}
