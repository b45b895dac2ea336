"""The programs of the endpoint and load balancer units."""
