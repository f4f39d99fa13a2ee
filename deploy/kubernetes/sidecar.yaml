# Adds the sidecar to the gateway's pod.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: openclaw
spec:
  template:
    spec:
      initContainers:
        - name: sidecar
          image: failover-sidecar
          restartPolicy: Always  # a native sidecar: it starts before the gateway and stops after it
          env:
            - {name: SIDECAR_OPENCLAW, value: /home/node/.openclaw}
            - {name: SIDECAR_RULES, value: /etc/failover-sidecar}
            - name: OPENCLAW_GATEWAY_TOKEN
              valueFrom:
                secretKeyRef: {name: openclaw, key: token}
          ports:
            - {name: sidecar-ops, containerPort: 4320}
          # No startup or readiness probe: the first would hold the gateway back, the second take it out of service.
          livenessProbe:
            httpGet: {path: /healthz, port: 4320}
            initialDelaySeconds: 30
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {cpu: "1", memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: sidecar-data, mountPath: /data}
            - {name: sidecar-rules, mountPath: /etc/failover-sidecar, readOnly: true}  # a subPath would never update
            - {name: state, mountPath: /home/node/.openclaw, readOnly: true}
            - {name: tmp, mountPath: /tmp, readOnly: true}  # the gateway's log
      volumes:
        - name: sidecar-rules
          configMap: {name: sidecar-rules, optional: true}  # a missing one would keep the gateway from starting
