"""A small chart with a real server in it."""

import json

from tests.support.project import SERVE

VALUES = """\
# How many pods serve the page.
replicas: 1
image:
  repository: busybox
  # -- Its tag.
  tag: stable
page:
  ## @param page.greeting What the page says.
  greeting: hello
  password: ""  # Is not shown.
resources: {}
  # limits: {cpu: 1}
extra:
"""
DEPLOYMENT = """
apiVersion: apps/v1
kind: Deployment
metadata: {name: "{{ .Release.Name }}-blog"}
spec:
  replicas: {{ .Values.replicas }}
  selector: {matchLabels: {app: "{{ .Release.Name }}"}}
  template:
    metadata: {labels: {app: "{{ .Release.Name }}"}}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
        - name: server
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag }}"
          command: COMMAND
          ports: [{name: http, containerPort: 8080}]
          env: [{name: GREETING, value: "{{ .Values.page.greeting }}"}]
"""
SERVICES = """
{{- range list "" "-metrics" }}
---
apiVersion: v1
kind: Service
metadata: {name: "{{ $.Release.Name }}-blog{{ . }}"}
spec: {selector: {app: "{{ $.Release.Name }}"}, ports: [{port: 80, targetPort: http}]}
{{- end }}
"""
SECRET = """
apiVersion: v1
kind: Secret
metadata: {name: "{{ .Release.Name }}"}
stringData: {password: {{ quote .Values.page.password }} }
"""


def put_chart(project, schema=None, version="1.0.0", values=VALUES):
    about = {"apiVersion": "v2", "name": "blog", "version": version, "description": "A page."}
    project.put("blog/Chart.yaml", about)
    project.put("blog/values.yaml", values)
    project.put("blog/templates/server.yaml", DEPLOYMENT.replace("COMMAND", json.dumps(SERVE)))
    project.put("blog/templates/services.yaml", SERVICES)
    project.put("blog/templates/secret.yaml", SECRET)
    if schema:
        project.put("blog/values.schema.json", schema)
