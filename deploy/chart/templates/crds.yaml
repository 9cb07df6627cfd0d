{{- /*
The CRDs are templates, so that an upgrade renews them. Deleting a CRD deletes
every object of its kind, so Helm, Flux and Argo CD are each told to keep them.
*/}}
{{- $keep := include "tagtide.keep" . | fromYaml }}
{{- $wanted := dict
  "tagtide.io" (and .Values.crds.tagtide (has "images" .Values.controllers))
  "image.toolkit.fluxcd.io" .Values.crds.fluxImages
  "source.toolkit.fluxcd.io" .Values.crds.fluxSources }}
{{- range $path, $_ := .Files.Glob "definitions/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- if get $wanted $crd.spec.group }}
---
{{ merge $crd (dict "metadata" (dict "annotations" $keep)) | toYaml }}
{{- end }}
{{- end }}
