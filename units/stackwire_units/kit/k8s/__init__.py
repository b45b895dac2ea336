"""The toolkit for Kubernetes: objects, their claims, the API client, readiness waits and Helm."""
