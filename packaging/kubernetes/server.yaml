# Two replicas of `cubby mcp --http` behind one address. Apply access.yaml first, make the secret
# cubby-tokens, and put in your own image: docs/reference/kubernetes.md has the commands.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cubby
  namespace: cubby
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: cubby}
  template:
    metadata:
      labels: {app.kubernetes.io/name: cubby}
    spec:
      serviceAccountName: cubby
      # A service named cubby would otherwise give variables that look like settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 70
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: cubby
          image: localhost/cubby:latest
          imagePullPolicy: IfNotPresent
          args: [mcp, --http, "0.0.0.0:8080"]
          env:
            - {name: HOME, value: /state}
            - {name: CUBBY_BACKEND, value: kubernetes}
            - {name: CUBBY_KUBE_NAMESPACE, value: cubby-sandboxes}
            - {name: CUBBY_IMAGE, value: "python:3-slim"}
            - {name: CUBBY_MAX_MEMORY, value: 4g}
            - {name: CUBBY_TOKEN_FILE, value: /tokens/tokens}
            - {name: CUBBY_HTTP_HOST, value: "cubby,cubby.cubby,cubby.cubby.svc,cubby.cubby.svc.cluster.local"}
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
          lifecycle:
            # So that the service has stopped sending requests by the time the listener closes.
            preStop:
              sleep: {seconds: 5}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: tokens, mountPath: /tokens, readOnly: true}
      volumes:
        # Only a cache of what the cluster has, and the audit log.
        - {name: state, emptyDir: {}}
        - name: tokens
          secret: {secretName: cubby-tokens, defaultMode: 0440}
---
apiVersion: v1
kind: Service
metadata:
  name: cubby
  namespace: cubby
spec:
  selector: {app.kubernetes.io/name: cubby}
  ports:
    - {name: http, port: 8080, targetPort: http}
