---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: databases.postgres.espalier.dev
spec:
  group: postgres.espalier.dev
  names:
    kind: Database
    listKind: DatabaseList
    plural: databases
    singular: database
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.connectionSecretName
      name: Secret
      type: string
    - jsonPath: .spec.retentionPolicy
      name: Retention
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Database is a PostgreSQL database, the role that owns it, and
          a Secret to connect with.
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
            description: DatabaseSpec is what a Database should be.
            properties:
              adminSecretName:
                description: |-
                  AdminSecretName names a Secret in the same namespace, with the keys host, username and
                  password, and optionally port, dbname and sslmode. The user needs CREATEROLE and CREATEDB.
                maxLength: 253
                minLength: 1
                type: string
              connectionLimit:
                description: ConnectionLimit caps the connections to the database,
                  those of migrations included.
                format: int32
                minimum: 1
                type: integer
              databaseName:
                description: DatabaseName is the database's name in PostgreSQL.
                maxLength: 63
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: may not be more than 63 bytes
                  rule: size(bytes(self)) <= 63
                - message: cannot change
                  rule: self == oldSelf
              migrations:
                description: Migrations run in order as the role, each once and in
                  a transaction of its own.
                items:
                  description: Migration is one change of the schema.
                  properties:
                    name:
                      description: Name identifies the migration in the database's
                        record of those that have run.
                      maxLength: 253
                      minLength: 1
                      type: string
                    sql:
                      description: SQL is one or more statements, without BEGIN or
                        COMMIT. It cannot change once it has run.
                      minLength: 1
                      type: string
                  required:
                  - name
                  - sql
                  type: object
                maxItems: 1000
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              retentionPolicy:
                default: Retain
                description: |-
                  RetentionPolicy says what becomes of the database, the role and their Secrets when this
                  resource is deleted.
                enum:
                - Retain
                - Delete
                type: string
              roleName:
                description: RoleName is the name of the role that owns the database.
                maxLength: 63
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: may not be more than 63 bytes
                  rule: size(bytes(self)) <= 63
                - message: cannot change
                  rule: self == oldSelf
            required:
            - adminSecretName
            - databaseName
            - roleName
            type: object
          status:
            default:
              observedGeneration: -1
            description: DatabaseStatus is what was last seen of a Database.
            properties:
              conditions:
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
              connectionSecretName:
                description: ConnectionSecretName names the Secret to connect with,
                  once it exists.
                type: string
              observedGeneration:
                format: int64
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
