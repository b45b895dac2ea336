# Nothing here gets ready unless what it needs has come first.
apiVersion: example.test/v1
kind: Gadget
metadata: {name: first, namespace: NAMESPACE}
spec: {size: 2}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: controller, namespace: NAMESPACE}
spec:
  selector: {matchLabels: {app: controller}}
  template:
    metadata: {labels: {app: controller}}
    spec:
      serviceAccountName: controller
      terminationGracePeriodSeconds: 0
      containers:
        - name: controller
          image: busybox:stable
          command: [sh, -c, "wget -qO- http://quorum-0.peers:7000/hostname && exec sleep 9999"]
          envFrom: [{secretRef: {name: outside, optional: true}}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: quorum, namespace: NAMESPACE}
spec:
  serviceName: peers
  selector: {matchLabels: {app: quorum}}
  template:
    metadata: {labels: {app: quorum}}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
        - name: quorum
          image: busybox:stable
          command: [httpd, -f, -p, "7000", -h, /etc]
          readinessProbe:
            exec: {command: [nslookup, quorum-0.peers.NAMESPACE.svc.cluster.local]}
            periodSeconds: 1
            timeoutSeconds: 5
---
apiVersion: v1
kind: Service
metadata: {name: peers, namespace: NAMESPACE}
spec: {clusterIP: None, publishNotReadyAddresses: true, selector: {app: quorum}, ports: [{name: peer, port: 7000}]}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: controller, namespace: NAMESPACE}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: NAMESPACE}
rules: [{apiGroups: [example.test], resources: [gadgets], verbs: [list]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: NAMESPACE-gadgets}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: NAMESPACE}
subjects: [{kind: ServiceAccount, name: controller, namespace: NAMESPACE}]
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gadgets.example.test}
spec:
  group: example.test
  scope: Namespaced
  names: {kind: Gadget, plural: gadgets}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties: {spec: {type: object, properties: {size: {type: integer}}}}
