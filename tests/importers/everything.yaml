# Every field here has an arg, so that an import of it needs no patch.
apiVersion: v1
kind: ServiceAccount
metadata: {name: all, namespace: default}
automountServiceAccountToken: false
imagePullSecrets: [{name: registry}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "all:reader"}
rules:
  - {apiGroups: ["", apps], resources: [pods], resourceNames: [a], verbs: [get]}
  - {nonResourceURLs: [/metrics], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: all-of-them}
aggregationRule: {clusterRoleSelectors: [{matchLabels: {part: all}}]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "all:reader"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "all:reader"}
subjects:
  - {kind: ServiceAccount, name: all, namespace: default}
  - {kind: ServiceAccount, name: other, namespace: elsewhere}
  - {kind: User, name: ops}
  - {kind: Group, name: "system:nodes", apiGroup: rbac.authorization.k8s.io}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: viewer, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: made-elsewhere}
subjects: [{kind: ServiceAccount, name: all, namespace: default}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: files, namespace: default}
data: {short: a, long.conf: "1\n2\n3\n4\n5\n6\n7\n8\n9\r\n10 \n"}
binaryData: {logo: /9j/}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: all, namespace: default}
spec:
  serviceName: all
  selector: {matchLabels: {app: all}}
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Retain, whenScaled: Delete}
  volumeClaimTemplates:
    - metadata: {name: data, labels: {app: all}, annotations: {backup: daily}}
      spec:
        accessModes: [ReadWriteOnce]
        storageClassName: ""
        resources: {requests: {storage: 1Gi}}
        selector: {matchLabels: {disk: quick}}
  template:
    metadata: {name: all, labels: {app: all}}
    spec:
      serviceAccountName: all
      imagePullSecrets: [{name: registry}]
      hostNetwork: true
      hostPID: true
      hostIPC: true
      hostUsers: true
      shareProcessNamespace: false
      enableServiceLinks: false
      hostname: one
      subdomain: all
      schedulerName: own
      runtimeClassName: own
      os: {name: linux}
      readinessGates: [{conditionType: example.com/registered}]
      dnsConfig: {nameservers: [192.0.2.53], searches: [example.com], options: [{name: ndots, value: "2"}, {name: edns0}]}
      hostAliases: [{ip: 192.0.2.1, hostnames: [a.example.com]}]
      tolerations:
        - {key: a, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
        - {key: b, effect: NoSchedule}
      topologySpreadConstraints:
        - {maxSkew: 2, topologyKey: zone, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: all}}}
      securityContext:
        fsGroup: 1
        fsGroupChangePolicy: OnRootMismatch
        supplementalGroups: [2]
        seLinuxOptions: {level: "s0:c1"}
        sysctls: [{name: vm.example, value: "1"}]
        seccompProfile: {type: Localhost, localhostProfile: profiles/own.json}
      containers:
        - name: all
          image: example.test/all:1
          stdin: true
          tty: true
          terminationMessagePath: /tmp/last
          terminationMessagePolicy: FallbackToLogsOnError
          ports: [{name: http, containerPort: 80, hostPort: 80}]
          resources: {limits: {example.com/gpu: 1, memory: 1Gi}}
          securityContext: {seccompProfile: {type: RuntimeDefault}, appArmorProfile: {type: Unconfined}, procMount: Default}
          lifecycle: {postStart: {httpGet: {path: /warm, port: http}}, preStop: {sleep: {seconds: 5}}}
          livenessProbe: {tcpSocket: {port: 80, host: 127.0.0.1}, terminationGracePeriodSeconds: 5}
          readinessProbe: {grpc: {port: 80, service: all}}
          env:
            - {name: A, valueFrom: {secretKeyRef: {name: outside, key: a}}}
            - {name: B, valueFrom: {configMapKeyRef: {name: files, key: absent, optional: true}}}
            - {name: C, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi, containerName: all}}}
          envFrom: [{prefix: X_, configMapRef: {name: extras, optional: true}}]
          volumeMounts:
            - {name: some, mountPath: /some, subPathExpr: $(A)}
            - {name: host, mountPath: /host, mountPropagation: HostToContainer}
            - {name: data, mountPath: /data}
      volumes:
        - {name: host, hostPath: {path: /var/run, type: Directory}}
        - {name: some, secret: {secretName: outside, defaultMode: 0400, optional: true, items: [{key: a, path: b}]}}
        - {name: fields, downwardAPI: {items: [{path: labels, fieldRef: {fieldPath: metadata.labels}}]}}
        - name: several
          projected:
            sources:
              - configMap: {name: files}
              - serviceAccountToken: {path: token, audience: vault, expirationSeconds: 600}
        - {name: passing, ephemeral: {volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}}}
        - {name: nfs, nfs: {server: nfs.example.com, path: /}}
---
apiVersion: v1
kind: Service
metadata: {name: all, namespace: default}
spec:
  type: LoadBalancer
  loadBalancerClass: example.com/own
  allocateLoadBalancerNodePorts: false
  selector: {app: all}
  ports: [{name: http, port: 80, targetPort: http}]
  ipFamilyPolicy: PreferDualStack
  ipFamilies: [IPv4]
  internalTrafficPolicy: Local
  trafficDistribution: PreferClose
  sessionAffinity: ClientIP
  sessionAffinityConfig: {clientIP: {timeoutSeconds: 60}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: all-scaler, namespace: default}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: all}
  maxReplicas: 3
  metrics: [{type: Pods, pods: {metric: {name: load}, target: {type: AverageValue, averageValue: "5"}}}]
  behavior: {scaleDown: {stabilizationWindowSeconds: 60}}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: nightly, namespace: default}
spec:
  schedule: "@daily"
  startingDeadlineSeconds: 60
  successfulJobsHistoryLimit: 1
  failedJobsHistoryLimit: 2
  jobTemplate:
    metadata: {labels: {kind: nightly}}
    spec:
      ttlSecondsAfterFinished: 0
      completionMode: Indexed
      completions: 2
      podFailurePolicy: {rules: [{action: FailJob, onExitCodes: {operator: In, values: [2]}}]}
      template:
        spec:
          restartPolicy: Never
          affinity: {}
          containers:
            - {name: c, image: "example.test/c:1", securityContext: {}, lifecycle: {}}
            - name: d
              image: "example.test/c:1"
              securityContext: {capabilities: {add: []}}
              envFrom: [{secretRef: {name: outside, optional: false}}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: all, namespace: default}
spec:
  podSelector: {matchLabels: {app: all}}
  ingress:
    - from: [{podSelector: {}}, {namespaceSelector: {}, podSelector: {matchLabels: {app: a}}}]
      ports: [{port: 53, protocol: UDP}, {port: http}]
  egress:
    - to: [{ipBlock: {cidr: 192.0.2.0/24, except: [192.0.2.0/28]}}]
