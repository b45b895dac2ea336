# Manifests as people really write them.
---
---
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Secret
    metadata: {name: db.auth}
    data: {password: aHVudGVyMjI=, binary: /wD+}
    stringData: {user: admin}
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: settings, annotations: {}}
    data: {mode: "no", script.sh: "#!/bin/sh\necho $(date)\n"}
    binaryData: {logo: /wD+}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: uploads}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1024Ki}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: blue, labels: {app.kubernetes.io/managed-by: Helm}}
spec:
  replicas: 1
  selector: {matchLabels: {app: shop, track: blue}}
  template:
    metadata: {labels: {app: shop, track: blue}, creationTimestamp: null}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
        - name: server
          image: busybox:stable
          command: [sleep, "9999"]
          ports: [{containerPort: 8080}, {containerPort: 53, protocol: UDP, name: dns}]
          resources: {limits: {cpu: 0.5, memory: 64Mi}}
          env:
            - {name: DB_URL, value: "postgres://me@db:5432/shop"}
            - {name: SELF_ADDR, value: "shop:80"}
            - {name: LIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory}}}
            - {name: PASSWORD, valueFrom: {secretKeyRef: {name: db.auth, key: password}}}
            - {name: MAYBE, valueFrom: {configMapKeyRef: {name: elsewhere, key: a, optional: true}}}
          volumeMounts: [{name: scratch, mountPath: /tmp}, {name: conf, mountPath: /etc/shop, readOnly: true}]
      volumes:
        - {name: conf, configMap: {name: settings, defaultMode: 0755}}
        - {name: scratch, emptyDir: {}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: green}
spec:
  replicas: 0
  strategy: {type: Recreate}
  selector: {matchLabels: {app: shop, track: green}}
  template:
    metadata: {labels: {app: shop, track: green}}
    spec:
      containers:
        - name: server
          image: busybox:stable
          ports: [{containerPort: 8080}]
          volumeMounts: [{name: scratch, mountPath: /tmp}, {name: conf, mountPath: /etc/shop}]
      volumes:
        - {name: scratch, persistentVolumeClaim: {claimName: uploads}}
        - {name: conf, projected: {sources: [{configMap: {name: settings}}]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: canary}
spec:
  replicas: 0
  selector: {matchLabels: {app: shop, track: canary}}
  template:
    metadata: {labels: {app: shop, track: canary}}
    spec: {containers: [{name: canary, image: busybox, ports: [{containerPort: 8080}]}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  replicas: 0
  serviceName: db-peers
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      containers:
        - name: db
          image: postgres:17
          ports: [{name: sql, containerPort: 5432}]
          envFrom: [{secretRef: {name: db.auth}}]
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: backup}
spec:
  schedule: "@daily"
  jobTemplate:
    spec:
      template:
        spec: {restartPolicy: OnFailure, containers: [{name: dump, image: "postgres:17", env: [{name: PGHOST, value: db}]}]}
---
apiVersion: v1
kind: Service
metadata: {name: shop}
spec: {selector: {app: shop}, ports: [{port: 80, targetPort: 8080}]}
---
apiVersion: v1
kind: Service
metadata: {name: db}
spec: {selector: {app: db}, ports: [{port: 5432}]}
---
apiVersion: v1
kind: Service
metadata: {name: db-peers}
spec: {clusterIP: None, selector: {app: db}, ports: [{name: sql, port: 5432, targetPort: sql}]}
---
apiVersion: v1
kind: Service
metadata: {name: mail}
spec: {type: ExternalName, externalName: mail.example.com}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: shop}
spec:
  rules:
    - host: awkward.localhost
      http:
        paths:
          - {path: /, pathType: Prefix, backend: {service: {name: shop, port: {number: 80}}}}
          - {path: /db, pathType: Exact, backend: {service: {name: db-peers, port: {name: sql}}}}
