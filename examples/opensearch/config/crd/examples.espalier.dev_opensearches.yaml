---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: opensearches.examples.espalier.dev
spec:
  group: examples.espalier.dev
  names:
    kind: OpenSearch
    listKind: OpenSearchList
    plural: opensearches
    singular: opensearch
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.health
      name: Health
      type: string
    - description: The lowest version of any node
      jsonPath: .status.version
      name: Version
      type: string
    - description: Nodes of all pools that are ready and up to date, of those wanted
      jsonPath: .status.progress
      name: Progress
      type: string
    - description: Data nodes that are ready
      jsonPath: .status.readyDataNodes
      name: Data
      priority: 1
      type: integer
    - description: Coordinating nodes that are ready
      jsonPath: .status.readyCoordinatingNodes
      name: Coordinating
      priority: 1
      type: integer
    - jsonPath: .spec.dashboards.enabled
      name: Dashboards
      priority: 1
      type: boolean
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: OpenSearch is an OpenSearch cluster, with its dashboards.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: OpenSearchSpec is the cluster that the user wants.
            properties:
              clusterManagerNodes:
                description: ClusterManagerNodes hold no indices. Without them, the
                  data nodes elect the manager among themselves.
                properties:
                  replicas:
                    default: 3
                    format: int32
                    maximum: 9
                    minimum: 1
                    type: integer
                  resources:
                    default: {}
                    description: Resources are those of one pod.
                    properties:
                      cpu:
                        allOf:
                        - pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        - pattern: ^([0-9]{1,6}m?|[0-9]{0,6}\.[0-9]{1,3})$
                        anyOf:
                        - type: integer
                        - type: string
                        default: 500m
                        description: CPU is the request, such as 2 or 500m. There
                          is no limit.
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must not be negative
                          rule: type(self) == string || self >= 0
                      memory:
                        allOf:
                        - pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        - pattern: ^[0-9]+(\.[0-9]+)?([kMGT]|[KMGT]i)?$
                        anyOf:
                        - type: integer
                        - type: string
                        default: 2Gi
                        description: Memory is both the request and the limit, such
                          as 4Gi. A node's heap is half of it.
                        maxLength: 20
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be from 512Mi to 1Ti
                          rule: '!quantity(string(self)).isLessThan(quantity(''512Mi''))
                            && !quantity(string(self)).isGreaterThan(quantity(''1Ti''))'
                    type: object
                  storage:
                    default: {}
                    description: Storage is the volume of one node.
                    properties:
                      className:
                        description: ClassName names the StorageClass. Leave it out
                          for the default one.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                      size:
                        allOf:
                        - pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        - pattern: ^[0-9]+(\.[0-9]+)?([kMGTP]|[KMGTP]i)?$
                        anyOf:
                        - type: integer
                        - type: string
                        default: 10Gi
                        description: Size is a quantity, such as 50Gi. It can grow,
                          if the StorageClass allows volume expansion.
                        maxLength: 20
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be from 100Mi to 1Pi
                          rule: '!quantity(string(self)).isLessThan(quantity(''100Mi''))
                            && !quantity(string(self)).isGreaterThan(quantity(''1Pi''))'
                        - message: cannot shrink
                          rule: '!quantity(string(self)).isLessThan(quantity(string(oldSelf)))'
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .className
                      message: cannot change
                      rule: 'has(self.className) ? has(oldSelf.className) && self.className
                        == oldSelf.className : !has(oldSelf.className)'
                type: object
              clusterSettings:
                additionalProperties:
                  description: SettingValue is the text of a setting. Write a list
                    with commas between its items.
                  maxLength: 1024
                  type: string
                  x-kubernetes-validations:
                  - message: must not contain ${, which OpenSearch would replace with
                      an environment variable
                    rule: '!self.contains(''${'')'
                description: |-
                  ClusterSettings are dynamic settings, by flat name. They are set through the API, with no
                  restart, and set back if someone changes them. An empty value is the default.
                maxProperties: 128
                type: object
                x-kubernetes-validations:
                - message: the name of a setting has only letters, digits, _ and -,
                    joined by dots, up to 200 characters
                  rule: self.all(k, k.size() <= 200 && k.matches('^[\\w-]+([.][\\w-]+)*$'))
                - message: the operator decides cluster.routing.allocation.enable,
                    cluster.routing.allocation.exclude.pod, cluster.blocks.read_only*
                    and cluster.metadata.espalier.*
                  rule: '!self.exists(k, k.matches(''^cluster[.](routing[.]allocation[.](enable|exclude[.]pod)|blocks[.]read_only.*|metadata[.]espalier[.].*)$''))'
              coordinatingNodes:
                default: {}
                description: CoordinatingNodes take clients' requests and hold no
                  data. With none, the data nodes take them.
                properties:
                  replicas:
                    default: 1
                    format: int32
                    maximum: 200
                    minimum: 0
                    type: integer
                  resources:
                    default: {}
                    description: Resources are those of one pod.
                    properties:
                      cpu:
                        allOf:
                        - pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        - pattern: ^([0-9]{1,6}m?|[0-9]{0,6}\.[0-9]{1,3})$
                        anyOf:
                        - type: integer
                        - type: string
                        default: 500m
                        description: CPU is the request, such as 2 or 500m. There
                          is no limit.
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must not be negative
                          rule: type(self) == string || self >= 0
                      memory:
                        allOf:
                        - pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        - pattern: ^[0-9]+(\.[0-9]+)?([kMGT]|[KMGT]i)?$
                        anyOf:
                        - type: integer
                        - type: string
                        default: 2Gi
                        description: Memory is both the request and the limit, such
                          as 4Gi. A node's heap is half of it.
                        maxLength: 20
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be from 512Mi to 1Ti
                          rule: '!quantity(string(self)).isLessThan(quantity(''512Mi''))
                            && !quantity(string(self)).isGreaterThan(quantity(''1Ti''))'
                    type: object
                type: object
              dashboards:
                default: {}
                description: Dashboards is OpenSearch Dashboards, at the version of
                  the nodes.
                properties:
                  enabled:
                    default: true
                    description: Enabled set to false removes the dashboards and their
                      Service.
                    type: boolean
                  replicas:
                    default: 1
                    format: int32
                    maximum: 200
                    minimum: 0
                    type: integer
                  resources:
                    default: {}
                    description: Resources are those of one pod.
                    properties:
                      cpu:
                        allOf:
                        - pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        - pattern: ^([0-9]{1,6}m?|[0-9]{0,6}\.[0-9]{1,3})$
                        anyOf:
                        - type: integer
                        - type: string
                        default: 500m
                        description: CPU is the request, such as 2 or 500m. There
                          is no limit.
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must not be negative
                          rule: type(self) == string || self >= 0
                      memory:
                        allOf:
                        - pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        - pattern: ^[0-9]+(\.[0-9]+)?([kMGT]|[KMGT]i)?$
                        anyOf:
                        - type: integer
                        - type: string
                        default: 2Gi
                        description: Memory is both the request and the limit, such
                          as 4Gi. A node's heap is half of it.
                        maxLength: 20
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be from 512Mi to 1Ti
                          rule: '!quantity(string(self)).isLessThan(quantity(''512Mi''))
                            && !quantity(string(self)).isGreaterThan(quantity(''1Ti''))'
                    type: object
                type: object
              dataNodes:
                default: {}
                description: DataNodes hold the indices.
                properties:
                  replicas:
                    default: 3
                    description: Replicas may be 0 if nodePools has nodes in their
                      place.
                    format: int32
                    maximum: 200
                    minimum: 0
                    type: integer
                  resources:
                    default: {}
                    description: Resources are those of one pod.
                    properties:
                      cpu:
                        allOf:
                        - pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        - pattern: ^([0-9]{1,6}m?|[0-9]{0,6}\.[0-9]{1,3})$
                        anyOf:
                        - type: integer
                        - type: string
                        default: 500m
                        description: CPU is the request, such as 2 or 500m. There
                          is no limit.
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must not be negative
                          rule: type(self) == string || self >= 0
                      memory:
                        allOf:
                        - pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        - pattern: ^[0-9]+(\.[0-9]+)?([kMGT]|[KMGT]i)?$
                        anyOf:
                        - type: integer
                        - type: string
                        default: 2Gi
                        description: Memory is both the request and the limit, such
                          as 4Gi. A node's heap is half of it.
                        maxLength: 20
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be from 512Mi to 1Ti
                          rule: '!quantity(string(self)).isLessThan(quantity(''512Mi''))
                            && !quantity(string(self)).isGreaterThan(quantity(''1Ti''))'
                    type: object
                  storage:
                    default: {}
                    description: Storage is the volume of one node.
                    properties:
                      className:
                        description: ClassName names the StorageClass. Leave it out
                          for the default one.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                      size:
                        allOf:
                        - pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        - pattern: ^[0-9]+(\.[0-9]+)?([kMGTP]|[KMGTP]i)?$
                        anyOf:
                        - type: integer
                        - type: string
                        default: 10Gi
                        description: Size is a quantity, such as 50Gi. It can grow,
                          if the StorageClass allows volume expansion.
                        maxLength: 20
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: must be from 100Mi to 1Pi
                          rule: '!quantity(string(self)).isLessThan(quantity(''100Mi''))
                            && !quantity(string(self)).isGreaterThan(quantity(''1Pi''))'
                        - message: cannot shrink
                          rule: '!quantity(string(self)).isLessThan(quantity(string(oldSelf)))'
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .className
                      message: cannot change
                      rule: 'has(self.className) ? has(oldSelf.className) && self.className
                        == oldSelf.className : !has(oldSelf.className)'
                type: object
              deleteVolumes:
                description: |-
                  DeleteVolumes deletes a node's volume claim when the node is scaled away, and all of them
                  with this resource. By default they are kept.
                type: boolean
              nodePools:
                description: |-
                  NodePools are further nodes, beside dataNodes and clusterManagerNodes, which are the pools "data" and
                  "manager". A change reaches one pool at a time. A pool that leaves the list is drained first.
                items:
                  description: NodePool is a StatefulSet of nodes that are alike.
                  properties:
                    name:
                      description: Name ends the names of the pool's objects. A pool
                        with a new name is another pool.
                      maxLength: 30
                      pattern: ^[a-z]([-a-z0-9]*[a-z0-9])?$
                      type: string
                      x-kubernetes-validations:
                      - message: bootstrap, config, coordinating, dashboards, data,
                          discovery, http, manager and nodes name other parts of the
                          cluster
                        rule: '!(self in [''bootstrap'', ''config'', ''coordinating'',
                          ''dashboards'', ''data'', ''discovery'', ''http'', ''manager'',
                          ''nodes''])'
                    replicas:
                      default: 3
                      format: int32
                      maximum: 200
                      minimum: 1
                      type: integer
                    resources:
                      default: {}
                      description: PoolResources are those of one node of a pool.
                      properties:
                        cpu:
                          allOf:
                          - pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          - pattern: ^([0-9]{1,6}m?|[0-9]{0,6}\.[0-9]{1,3})$
                          anyOf:
                          - type: integer
                          - type: string
                          default: 500m
                          description: CPU is the request, such as 2 or 500m. There
                            is no limit.
                          x-kubernetes-int-or-string: true
                          x-kubernetes-validations:
                          - message: must not be negative
                            rule: type(self) == string || self >= 0
                        memory:
                          default: 2Gi
                          description: Memory is both the request and the limit, such
                            as 4Gi. A node's heap is half of it.
                          maxLength: 20
                          pattern: ^[0-9]+(\.[0-9]+)?([kMGT]|[KMGT]i)?$
                          type: string
                          x-kubernetes-validations:
                          - message: must be from 512Mi to 1Ti
                            rule: '!quantity(self).isLessThan(quantity(''512Mi''))
                              && !quantity(self).isGreaterThan(quantity(''1Ti''))'
                      type: object
                    roles:
                      description: Roles are the nodes' node.roles.
                      items:
                        description: Role is a job of a node, as OpenSearch names
                          it.
                        enum:
                        - cluster_manager
                        - data
                        - ingest
                        - remote_cluster_client
                        type: string
                      maxItems: 8
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: set
                      x-kubernetes-validations:
                      - message: cannot change; add a pool with the new roles, and
                          remove this one
                        rule: self == oldSelf
                    settings:
                      additionalProperties:
                        description: SettingValue is the text of a setting. Write
                          a list with commas between its items.
                        maxLength: 1024
                        type: string
                        x-kubernetes-validations:
                        - message: must not contain ${, which OpenSearch would replace
                            with an environment variable
                          rule: '!self.contains(''${'')'
                      description: Settings go into opensearch.yml on this pool's
                        nodes, over those of spec.settings. A change rolls only these
                        nodes.
                      maxProperties: 32
                      type: object
                      x-kubernetes-validations:
                      - message: the name of a setting has only letters, digits, _
                          and -, joined by dots
                        messageExpression: '''%s is not the name of a setting: use
                          letters, digits, _ and -, joined by dots, up to 200 characters''.format([self.filter(k,
                          !(k.size() <= 200 && k.matches(''^[\\w-]+([.][\\w-]+)*$'')))[0]])'
                        rule: self.all(k, k.size() <= 200 && k.matches('^[\\w-]+([.][\\w-]+)*$'))
                      - message: the operator decides cluster.name, cluster.initial_*,
                          cluster.routing.allocation.enable, cluster.routing.allocation.exclude.pod,
                          cluster.blocks.read_only*, node.name, node.roles, node.attr.pod,
                          network.host, network.bind_host, network.publish_host, http.port,
                          transport.port, discovery.type, discovery.seed_hosts, path.home,
                          path.data and plugins.security.*
                        rule: '!self.exists(k, k.matches(''^(cluster[.](name|initial_.*|routing[.]allocation[.](enable|exclude[.]pod)|blocks[.]read_only.*)|node[.](name|roles|attr[.]pod)|network[.](bind_|publish_)?host|(http|transport)[.]port|discovery[.](type|seed_hosts)|path[.](home|data)|plugins[.]security[.].*)$''))'
                    storage:
                      default: {}
                      description: PoolStorage is the volume of one node of a pool.
                      properties:
                        className:
                          description: ClassName names the StorageClass. Leave it
                            out for the default one.
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                        size:
                          default: 10Gi
                          description: Size is a quantity, such as 50Gi. It can grow,
                            if the StorageClass allows volume expansion.
                          maxLength: 20
                          pattern: ^[0-9]+(\.[0-9]+)?([kMGTP]|[KMGTP]i)?$
                          type: string
                          x-kubernetes-validations:
                          - message: must be from 100Mi to 1Pi
                            rule: '!quantity(self).isLessThan(quantity(''100Mi''))
                              && !quantity(self).isGreaterThan(quantity(''1Pi''))'
                          - message: cannot shrink
                            rule: '!quantity(self).isLessThan(quantity(oldSelf))'
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .className
                        message: cannot change
                        rule: 'has(self.className) ? has(oldSelf.className) && self.className
                          == oldSelf.className : !has(oldSelf.className)'
                  required:
                  - name
                  - roles
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              security:
                description: Security switches on TLS and passwords. Without it, whoever
                  reaches the Services can read and write.
                properties:
                  certificateSecret:
                    description: |-
                      CertificateSecret names a Secret with ca.crt, tls.crt and a PKCS #8 tls.key. The certificate is
                      for servers and clients, has a subject, and is valid for NAME-http.NAMESPACE.svc.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  credentialsSecret:
                    description: |-
                      CredentialsSecret names a Secret with internal_users.yml, from which a new cluster takes its
                      users, and with the username and password of an administrator among them.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                required:
                - certificateSecret
                - credentialsSecret
                type: object
              settings:
                additionalProperties:
                  description: SettingValue is the text of a setting. Write a list
                    with commas between its items.
                  maxLength: 1024
                  type: string
                  x-kubernetes-validations:
                  - message: must not contain ${, which OpenSearch would replace with
                      an environment variable
                    rule: '!self.contains(''${'')'
                description: |-
                  Settings go into opensearch.yml on every node, and a change rolls the nodes.
                  Names are flat, as in "indices.query.bool.max_clause_count".
                maxProperties: 128
                type: object
                x-kubernetes-validations:
                - message: the name of a setting has only letters, digits, _ and -,
                    joined by dots
                  messageExpression: '''%s is not the name of a setting: use letters,
                    digits, _ and -, joined by dots, up to 200 characters''.format([self.filter(k,
                    !(k.size() <= 200 && k.matches(''^[\\w-]+([.][\\w-]+)*$'')))[0]])'
                  rule: self.all(k, k.size() <= 200 && k.matches('^[\\w-]+([.][\\w-]+)*$'))
                - message: the operator decides cluster.name, cluster.initial_*, cluster.routing.allocation.enable,
                    cluster.routing.allocation.exclude.pod, cluster.blocks.read_only*,
                    node.name, node.roles, node.attr.pod, network.host, network.bind_host,
                    network.publish_host, http.port, transport.port, discovery.type,
                    discovery.seed_hosts, path.home, path.data and plugins.security.*
                  rule: '!self.exists(k, k.matches(''^(cluster[.](name|initial_.*|routing[.]allocation[.](enable|exclude[.]pod)|blocks[.]read_only.*)|node[.](name|roles|attr[.]pod)|network[.](bind_|publish_)?host|(http|transport)[.]port|discovery[.](type|seed_hosts)|path[.](home|data)|plugins[.]security[.].*)$''))'
              version:
                description: |-
                  Version is the tag of the official images: a full version of OpenSearch 2 or later, such as 2.19.1.
                  A change upgrades the nodes one at a time.
                pattern: ^[2-9]\.[0-9]{1,3}\.[0-9]{1,3}$
                type: string
            required:
            - version
            type: object
            x-kubernetes-validations:
            - fieldPath: .clusterManagerNodes
              message: cannot be added or removed
              rule: has(self.clusterManagerNodes) == has(oldSelf.clusterManagerNodes)
            - fieldPath: .security
              message: cannot be added or removed, since nodes with and without TLS
                cannot talk
              rule: has(self.security) == has(oldSelf.security)
            - fieldPath: .dataNodes.replicas
              message: may be 0 only if a pool has the role data
              rule: self.dataNodes.replicas > 0 || has(self.nodePools) && self.nodePools.exists(p,
                'data' in p.roles)
            - fieldPath: .dataNodes.replicas
              message: may be 0 only with clusterManagerNodes, or if a pool has the
                role cluster_manager
              rule: self.dataNodes.replicas > 0 || has(self.clusterManagerNodes) ||
                has(self.nodePools) && self.nodePools.exists(p, 'cluster_manager'
                in p.roles)
          status:
            default:
              observedGeneration: -1
            description: OpenSearchStatus is the cluster as the operator last saw
              it.
            properties:
              conditions:
                description: |-
                  Conditions has Ready, whose message names each dependent that holds the cluster up, and
                  PoolsReady, BootstrapReady, UpgradeReady, ScalingReady, VolumesReady and DashboardsReady.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              dashboardsURL:
                description: DashboardsURL is where they reach the dashboards, if
                  there are any.
                type: string
              dependents:
                description: Dependents has the state of each part of the cluster.
                items:
                  description: DependentStatus is a dependent's entry in a list in
                    the primary's status.
                  properties:
                    name:
                      description: Name is the dependent's name.
                      type: string
                    reason:
                      description: Reason says why, for any state that needs it.
                      type: string
                    state:
                      description: State is how it ended the last pass.
                      type: string
                  required:
                  - name
                  - state
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              health:
                description: Health is green, yellow or red, or unknown while the
                  cluster does not answer.
                type: string
              observedGeneration:
                format: int64
                type: integer
              progress:
                description: Progress, such as "2/3", counts the nodes of all pools
                  that are ready and up to date, of those wanted.
                type: string
              readyCoordinatingNodes:
                format: int32
                type: integer
              readyDataNodes:
                description: ReadyDataNodes counts those of every pool with the role
                  data.
                format: int32
                type: integer
              url:
                description: URL is where clients inside Kubernetes reach OpenSearch.
                type: string
              version:
                description: Version is the lowest of any node, when the cluster last
                  answered.
                type: string
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: metadata.name may have at most 40 characters, since the names of
            pods and Services are made from it
          rule: self.metadata.name.size() <= 40
        - message: metadata.name must start with a letter and have no dots, since
            the names of Services are made from it
          rule: self.metadata.name.matches('^[a-z][^.]*$')
        - fieldPath: .spec.nodePools
          message: metadata.name and the name of a pool may have at most 51 characters
            together, since the names of pods are made from them
          rule: '!has(self.spec.nodePools) || self.spec.nodePools.all(p, self.metadata.name.size()
            + p.name.size() <= 51)'
    served: true
    storage: true
    subresources:
      status: {}
