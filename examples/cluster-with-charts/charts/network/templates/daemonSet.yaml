apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    matchLabels:
      app: {{ .Release.Name }}
  template:
    metadata:
      labels:
        app: {{ .Release.Name }}
    spec:
      # It has to start on a node that is not Ready and has no pod network.
      hostNetwork: true
      tolerations:
        - operator: Exists
      priorityClassName: system-node-critical
      terminationGracePeriodSeconds: 1
      containers:
        - name: install
          image: {{ .Values.image | quote }}
          command:
            - sh
            - -c
            - cp /etc/cni/muster.conflist /etc/cni/net.d/10-muster.conflist && exec sleep 2147483647
          volumeMounts:
            - name: cni
              mountPath: /etc/cni
      volumes:
        - name: cni
          hostPath:
            path: /etc/cni
