apiVersion: v2
name: application
version: 1.0.0
