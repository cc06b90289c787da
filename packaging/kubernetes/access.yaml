# A namespace for sandboxes, and the least that cubby needs in it. See docs/reference/kubernetes.md.
apiVersion: v1
kind: Namespace
metadata:
  name: cubby-sandboxes
  labels:
    # The baseline level forbids NET_ADMIN. The admission policy below stands in for that level.
    pod-security.kubernetes.io/enforce: privileged
    cubby/sandboxes: "true"
---
# Servers live apart from sandboxes, so that the right to make pods does not reach their secrets.
apiVersion: v1
kind: Namespace
metadata:
  name: cubby
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cubby
  namespace: cubby
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cubby
  namespace: cubby-sandboxes
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create, get, list, watch, update, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, delete]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [create, list, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: cubby
  namespace: cubby-sandboxes
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: cubby}
subjects:
  - {kind: ServiceAccount, name: cubby, namespace: cubby}
---
# Without this, whoever may make pods in the namespace could take over a node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: cubby-sandboxes
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  variables:
    - name: containers
      expression: object.spec.containers + object.spec.?initContainers.orValue([])
  validations:
    - message: a sandbox may not share a namespace with its node
      expression: >-
        !object.spec.?hostNetwork.orValue(false) && !object.spec.?hostPID.orValue(false) &&
        !object.spec.?hostIPC.orValue(false)
    - message: a sandbox may have only configMap, emptyDir and persistentVolumeClaim volumes
      expression: >-
        object.spec.?volumes.orValue([]).all(v,
          has(v.configMap) || has(v.emptyDir) || has(v.persistentVolumeClaim))
    - message: a sandbox may not be privileged or have host ports
      expression: >-
        variables.containers.all(c, !c.?securityContext.?privileged.orValue(false) &&
          c.?ports.orValue([]).all(p, p.?hostPort.orValue(0) == 0))
    - message: a sandbox may have only the capabilities that cubby's guest needs
      expression: >-
        variables.containers.all(c, c.?securityContext.?capabilities.?add.orValue([]).all(name,
          name in ['CHOWN', 'DAC_OVERRIDE', 'FOWNER', 'FSETID', 'KILL', 'SETGID', 'SETUID',
                   'NET_BIND_SERVICE', 'NET_ADMIN', 'SETPCAP', 'SYS_PTRACE']))
    - message: a sandbox must have a seccomp profile
      expression: >-
        variables.containers.all(c, c.?securityContext.?seccompProfile.?type
          .or(object.spec.?securityContext.?seccompProfile.?type).orValue('Unconfined') != 'Unconfined')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: cubby-sandboxes
spec:
  policyName: cubby-sandboxes
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels:
        cubby/sandboxes: "true"
