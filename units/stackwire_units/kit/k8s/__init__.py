"""The kit's Kubernetes part: objects, their claims, the API, waits and Helm."""
