# What each unit makes. A case has the unit's `args`, the entities of test_made.py on its `inputs`,
# and then either some fields of every object that it `makes`, or words of the error that it `fails` with.

k8s.namespace:
  an isolated one closes both directions:
    inputs: {cluster: cluster}
    args: {isolated: true, pod_security: baseline}
    makes:
      Namespace it: {metadata: {labels: {pod-security.kubernetes.io/enforce: baseline}}}
      NetworkPolicy it/isolated: {spec: {podSelector: {}, policyTypes: [Ingress, Egress]}}

k8s.config-map:
  it goes to the wired namespace, with its labels:
    inputs: {namespace: space}
    args: {data: {mode: fast}, labels: {team: a}}
    makes:
      ConfigMap space/it: {data: {mode: fast}, metadata: {labels: {team: a}}}

k8s.secret:
  its type and name are its own:
    inputs: {cluster: cluster}
    args: {name: login, type: example.com/login, generated: {password: 8}}
    makes:
      Secret default/login: {type: example.com/login}

k8s.certificate:
  it is a TLS secret:
    inputs: {cluster: cluster}
    args: {hosts: [a.test]}
    makes:
      Secret default/it: {type: kubernetes.io/tls}

k8s.volume:
  its size is spelt as the server spells it:
    inputs: {cluster: cluster}
    args: {size: 1024Mi, storage_class: fast}
    makes:
      PersistentVolumeClaim default/it:
        spec: {accessModes: [ReadWriteOnce], storageClassName: fast, resources: {requests: {storage: 1Gi}}}

k8s.service-account:
  rules and roles are bound to it:
    inputs: {cluster: cluster}
    args: {rules: [{verbs: [get], resources: [pods]}], cluster_roles: [view]}
    makes:
      ServiceAccount default/it: {}
      Role default/it: {rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}
      RoleBinding default/it: {roleRef: {kind: Role, name: it}}
      ClusterRoleBinding default:it:view: {subjects: [{name: it, namespace: default}]}

k8s.workload:
  by default it is one hardened pod:
    inputs: {cluster: cluster}
    args: {image: x}
    makes:
      Deployment default/it:
        spec:
          replicas: 1
          template: {spec: {automountServiceAccountToken: false, containers: [{name: it, image: x}]}}
  a stateful set gets a headless service and its claims:
    inputs: {cluster: cluster}
    args: {image: x, kind: StatefulSet, claims: {data: {size: 1Gi}}, mounts: {/data: data}}
    makes:
      StatefulSet default/it: {spec: {serviceName: it-pods, volumeClaimTemplates: [{metadata: {name: data}}]}}
      Service default/it-pods: {spec: {clusterIP: None}}
  a cron job wraps its job:
    inputs: {cluster: cluster}
    args: {image: x, kind: CronJob, job: {schedule: "@daily", retries: 2}}
    makes:
      CronJob default/it: {spec: {schedule: "@daily", jobTemplate: {spec: {backoffLimit: 2}}}}
  an autoscaler and a budget follow it:
    inputs: {cluster: cluster}
    args: {image: x, autoscale: {max: 3}, disruption_budget: {min_available: 1}}
    makes:
      Deployment default/it: {spec: {replicas: null}}
      HorizontalPodAutoscaler default/it: {spec: {minReplicas: 1, maxReplicas: 3}}
      PodDisruptionBudget default/it: {spec: {minAvailable: 1}}
  a variable reads a wired service:
    inputs: {cluster: cluster, services: {db: service}}
    args: {image: x, env: {DB: {service: db, value: "redis://{address}/0"}}}
    makes:
      Deployment default/it:
        spec: {template: {spec: {containers: [{env: [{name: DB, value: "redis://service:8080/0"}]}]}}}
  a variable comes after those that it refers to:
    inputs: {cluster: cluster}
    args: {image: x, env: {URL: "http://$(HOST)", PATH: "$(PATH):/a", HOST: a, LAST: b}}
    makes:
      Deployment default/it:
        spec: {template: {spec: {containers: [{env: [{name: PATH}, {name: HOST}, {name: URL}, {name: LAST}]}]}}}
  a host name is not opened silently:
    inputs: {cluster: cluster}
    args: {image: x, allowed_endpoints: [example.com]}
    fails: cannot match the host example.com

k8s.service:
  it takes the workload's ports:
    inputs: {workload: [web]}
    makes:
      Service default/it:
        spec: {selector: {stackwire/workload: web}, ports: [{name: http, port: 8080, targetPort: http}]}
  a mapping gives a port another number:
    inputs: {workload: [web]}
    args: {type: NodePort, ports: {front: "80:http"}}
    makes:
      Service default/it: {spec: {type: NodePort, ports: [{name: front, port: 80, targetPort: http}]}}
  a port that no container has is refused:
    inputs: {workload: [web]}
    args: {ports: {front: htp}}
    fails: Did you mean 'http'

k8s.http-route:
  by default it is an ingress:
    inputs: {service: service}
    args: {hosts: [a.test], path: /api}
    makes:
      Ingress default/it: {spec: {rules: [{host: a.test, http: {paths: [{path: /api, pathType: Prefix}]}}]}}
  on a gateway it is an HTTPRoute:
    inputs: {service: service, gateway: gateway}
    makes:
      HTTPRoute default/it:
        spec: {parentRefs: [{name: gateway}], rules: [{backendRefs: [{name: service, port: 8080}]}]}
  an ingress has no weights:
    inputs: {service: service, backends: {canary: service}}
    args: {paths: {/: {to: {service: 9, canary: 1}}}}
    fails: cannot split

k8s.tcp-route:
  with hosts it passes TLS through:
    inputs: {service: service}
    args: {entry_point: tcp, hosts: [a.test]}
    makes:
      IngressRouteTCP default/it: {spec: {tls: {passthrough: true}, routes: [{match: "HostSNI(`a.test`)"}]}}

k8s.gateway:
  a shared one admits every namespace:
    inputs: {cluster: cluster}
    args: {gateway_class: traefik, shared: true}
    makes:
      Gateway default/it: {spec: {listeners: [{port: 80, allowedRoutes: {namespaces: {from: All}}}]}}

k8s.tls-issuer:
  a wired gateway answers its challenges:
    inputs: {cluster: cluster, gateway: gateway}
    args: {acme: {email: ops@example.com}}
    makes:
      ClusterIssuer it: {spec: {acme: {solvers: [{http01: {gatewayHTTPRoute: {parentRefs: [{name: gateway}]}}}]}}}

k8s.network-policy:
  it is about the wired workload:
    inputs: {workload: web}
    args: {ingress: [{ranges: [192.0.2.0/24], ports: [80]}]}
    makes:
      NetworkPolicy default/it:
        spec:
          podSelector: {matchLabels: {stackwire/workload: web}}
          ingress: [{from: [{ipBlock: {cidr: 192.0.2.0/24}}], ports: [{port: 80, protocol: TCP}]}]

k8s.manifest:
  an export loses what the server added:
    inputs: {cluster: cluster}
    args:
      objects: [{apiVersion: v1, kind: ConfigMap, metadata: {name: a, uid: u, ownerReferences: [{uid: gone}]}}]
    makes:
      ConfigMap default/a: {metadata: {uid: null, ownerReferences: null}}
  half a CRD is refused:
    inputs: {cluster: cluster}
    args:
      objects: [{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: a}}]
    fails: the CRD a is incomplete

traefik.middleware:
  several steps form a chain:
    inputs: {cluster: cluster}
    args: {strip_prefixes: [/api], compress: true}
    makes:
      Middleware default/it: {spec: {chain: {middlewares: [{name: it-stripprefix}, {name: it-compress}]}}}
      Middleware default/it-stripprefix: {spec: {stripPrefix: {prefixes: [/api]}}}
      Middleware default/it-compress: {}

apps.web-app:
  its parts bear its name:
    inputs: {cluster: cluster}
    args: {image: x, ports: [80], route: {hosts: [a.test]}}
    makes: {Deployment default/it: {}, Service default/it: {}, Ingress default/it: {}}

apps.infinispan:
  a node port is a service of its own:
    inputs: {cluster: cluster}
    args: {replicas: 3, expose: {type: NodePort, node_port: 30222}}
    makes:
      ConfigMap default/it-config: {}
      Secret default/it-credentials: {}
      StatefulSet default/it: {spec: {replicas: 3, serviceName: it-ping}}
      Service default/it: {spec: {type: ClusterIP}}
      Service default/it-admin: {spec: {clusterIP: None}}
      Service default/it-external: {spec: {ports: [{nodePort: 30222}]}}
      Service default/it-ping: {}

k8s.hosted-cluster:
  it is a control plane, an etcd and their keys:
    inputs: {cluster: cluster}
    args: {version: 1.34.3, replicas: 2}
    makes:
      Deployment default/it: {spec: {replicas: 2}}
      StatefulSet default/it-etcd: {}
      PersistentVolumeClaim default/it-etcd: {spec: {resources: {requests: {storage: 8Gi}}}}
      Secret default/it-keys: {}
      Secret default/it-etcd-keys: {}
      Service default/it: {spec: {ports: [{port: 6443}]}}
      Service default/it-etcd: {}
      Service default/it-etcd-pods: {}
