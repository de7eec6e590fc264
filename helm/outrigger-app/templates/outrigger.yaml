{{ include "outrigger.objects" . }}
