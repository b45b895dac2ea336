"""S3: SeaweedFS in the cluster, and any server with AWS's API."""
