"""The programs for DNS records, and the drivers for DNS zones."""
