{{- if and (include "tagtide.persistent" .) (not .Values.store.volume.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "tagtide.metadata" . | nindent 2 }}
  annotations:
    {{- include "tagtide.keep" . | nindent 4 }}
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.store.volume.storageClass }}
  storageClassName: {{ . | quote }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.store.volume.size }}
{{- end }}
