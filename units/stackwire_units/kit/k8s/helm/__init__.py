"""What `k8s.helm-release` is made of: Helm's records, a chart's objects, and the claims on those."""
