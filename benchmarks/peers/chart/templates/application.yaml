---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  replicas: 1
  selector:
    matchLabels:
      stackwire/workload: {{ .Release.Name }}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: {{ .Release.Name }}
        stackwire/workload: {{ .Release.Name }}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 0
      securityContext: {seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: {{ .Release.Name }}
          image: busybox:stable
          command: [sh, -c, 'echo "$GREETING" > /tmp/index.html && exec httpd -f -p 8080 -h /tmp']
          env:
            - name: GREETING
              value: {{ .Values.greeting }}
          ports: [{name: http, containerPort: 8080, protocol: TCP}]
          readinessProbe: {periodSeconds: 1, tcpSocket: {port: http}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [NET_RAW]}}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-service
spec:
  selector:
    stackwire/workload: {{ .Release.Name }}
  ports: [{name: http, port: 8080, targetPort: http, protocol: TCP}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ .Release.Name }}-route
spec:
  rules:
    - host: {{ .Release.Name }}.localhost
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ .Release.Name }}-service
                port: {name: http}
