"""The programs of the S3 units: SeaweedFS in the cluster, or any S3-compatible server."""
