{{/* The settings file, and what the pod derives from it. The defaults here are the binary's. */}}

{{/* "true" or nothing, for use with `if`. Unset is true: `helm upgrade --reuse-values` may bring no such key. */}}
{{- define "outrigger.enabled" -}}
{{- if ne (toString .Values.outrigger.enabled) "false" }}true{{ end }}
{{- end }}

{{- define "outrigger.name" -}}
{{ .Values.outrigger.name | default (printf "%s-outrigger" .Release.Name) }}
{{- end }}

{{- define "outrigger.secretsDir" -}}
/etc/outrigger/secrets
{{- end }}

{{/* The user's settings, plus the paths of the volumes. */}}
{{- define "outrigger.settings" -}}
{{- $paths := dict "buffer" (dict "spill_dir" "/var/spool/outrigger") }}
{{- $settingOf := dict
  "saslPassword" "kafka.sasl.password_file" "saslToken" "kafka.sasl.token_file" "appCa" "app.ca_file"
  "saslKeytab" "kafka.sasl.keytab_file"
  "tlsCa" "kafka.tls.ca_file" "tlsCert" "kafka.tls.cert_file" "tlsKey" "kafka.tls.key_file"
  "schemasPassword" "schemas.password_file" "schemasToken" "schemas.token_file"
  "schemasCa" "schemas.ca_file" "schemasCert" "schemas.cert_file" "schemasKey" "schemas.key_file" }}
{{- range $file, $_ := .Values.outrigger.secretFiles }}
  {{- $nested := printf "%s/%s" (include "outrigger.secretsDir" $) $file }}
  {{- range get $settingOf $file | splitList "." | reverse }}
    {{- $nested = dict . $nested }}
  {{- end }}
  {{- $paths = merge $paths $nested }}
{{- end }}
{{- range .Values.outrigger.env }}
  {{- if regexMatch "^OUTRIGGER__(ADMIN__LISTEN|APP__TIMEOUT|DRAIN__TIMEOUT|BUFFER__SPILL_(DIR|SIZE))$" .name }}
    {{- fail (printf "outrigger.env: the pod is built from %s, so set it in outrigger.settings" .name) }}
  {{- end }}
{{- end }}
{{- if dig "kafka" "sasl" (dict) .Values.outrigger.settings | default dict | dig "password" "" }}
  {{- fail "outrigger.settings.kafka.sasl.password would land in a ConfigMap: use outrigger.secretFiles.saslPassword" }}
{{- end }}
{{- if .Values.outrigger.settings.schemas | default dict | dig "password" "" }}
  {{- fail "outrigger.settings.schemas.password would land in a ConfigMap: use outrigger.secretFiles.schemasPassword" }}
{{- end }}
{{- range $name, $value := dig "kafka" "properties" (dict) .Values.outrigger.settings }}
  {{- if and $value (regexMatch `password|secret|passphrase|key\.pem` $name) }}
    {{- $variable := printf "OUTRIGGER__KAFKA__PROPERTIES__%s" ($name | upper | replace "." "_") }}
    {{- fail (printf "the property %s would land in a ConfigMap: give %s in outrigger.env, from a Secret" $name $variable) }}
  {{- end }}
{{- end }}
{{- merge (deepCopy .Values.outrigger.settings) $paths | toYaml }}
{{- end }}

{{- define "outrigger.adminPort" -}}
{{- $listen := dig "admin" "listen" "" .Values.outrigger.settings | default "[::]:9464" }}
{{- if not (regexMatch `^(0\.0\.0\.0|\[::\]):[1-9][0-9]*$` $listen) }}
  {{- fail "outrigger.settings.admin.listen must be [::]:PORT or 0.0.0.0:PORT: the kubelet calls the pod's address" }}
{{- end }}
{{- splitList ":" $listen | last }}
{{- end }}

{{/* drain.timeout in whole seconds, rounded up. */}}
{{- define "outrigger.drainSeconds" -}}
{{- $settings := .Values.outrigger.settings }}
{{- $seconds := dict "ms" 0.001 "msec" 0.001 "millis" 0.001 }}
{{- range list "s" "sec" "secs" "second" "seconds" }}{{ $_ := set $seconds . 1 }}{{ end }}
{{- range list "m" "min" "mins" "minute" "minutes" }}{{ $_ := set $seconds . 60 }}{{ end }}
{{- range list "h" "hr" "hrs" "hour" "hours" }}{{ $_ := set $seconds . 3600 }}{{ end }}
{{- with dig "drain" "timeout" "" $settings }}
  {{- include "outrigger.quantity" (list "drain.timeout" . $seconds) }}
{{- else }}
  {{- $timeout := dig "app" "timeout" "" $settings | default "30s" }}
  {{- include "outrigger.quantity" (list "app.timeout" $timeout $seconds) | add 5 }}
{{- end }}
{{- end }}

{{/* buffer.spill_size and a tenth more, because a kubelet that does see the files evicts a pod at its limit. */}}
{{- define "outrigger.spillLimit" -}}
{{- $bytes := dict "" 1 "b" 1 }}
{{- $decimal := 1 }}
{{- $binary := 1 }}
{{- range list "k" "m" "g" "t" }}
  {{- $decimal = mul $decimal 1000 }}
  {{- $binary = mul $binary 1024 }}
  {{- $bytes = merge $bytes (dict . $decimal (print . "b") $decimal (print . "i") $binary (print . "ib") $binary) }}
{{- end }}
{{- $size := dig "buffer" "spill_size" nil .Values.outrigger.settings }}
{{- /* `default` would take a size of 0 for none. */}}
{{- if kindIs "invalid" $size }}{{ $size = "4GiB" }}{{ end }}
{{- /* toJson writes a large number in full, where toString gives 1e+06. */}}
{{- $size = include "outrigger.quantity" (list "buffer.spill_size" (toJson $size | trimAll `"` | lower) $bytes) }}
{{- divf (mulf $size 1.1) 1048576 | ceil | int64 }}Mi
{{- end }}

{{/*
The user's resources, plus a request for the spill. Its files have no names, so the kubelet's scans miss them, and only
a request makes the scheduler leave room. A user's limit stands in for a request, and ours might exceed it.
*/}}
{{- define "outrigger.resources" -}}
{{- $resources := .Values.outrigger.resources | default dict | deepCopy }}
{{- $requests := $resources.requests | default dict }}
{{- $limits := $resources.limits | default dict }}
{{- if not (or (hasKey $requests "ephemeral-storage") (hasKey $limits "ephemeral-storage")) }}
  {{- $_ := set $requests "ephemeral-storage" (include "outrigger.spillLimit" .) | set $resources "requests" }}
{{- end }}
{{- toYaml $resources }}
{{- end }}

{{/* Takes a setting's name, a text such as "1m 30s" and each unit's factor. Gives the sum, rounded up. */}}
{{- define "outrigger.quantity" -}}
{{- $text := index . 1 | toString | nospace }}
{{- $factors := index . 2 }}
{{- $error := printf "outrigger.settings.%s: cannot read %q" (first .) $text }}
{{- $terms := regexFindAll `[0-9]+(\.[0-9]+)?[a-z]*` $text -1 }}
{{- if ne (join "" $terms) $text }}{{ fail $error }}{{ end }}
{{- $sum := 0 }}
{{- range $terms }}
  {{- $factor := regexFind "[a-z]*$" . | get $factors | required $error }}
  {{- $sum = mulf (regexFind "^[0-9.]+" .) $factor | addf $sum }}
{{- end }}
{{- ceil $sum | int64 }}
{{- end }}

{{/* A list setting, which may also be one comma-separated string, as such a string. */}}
{{- define "outrigger.commaSeparated" -}}
{{ kindIs "slice" . | ternary . (list .) | join "," | nospace }}
{{- end }}
