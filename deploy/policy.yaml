# Adds the sidecar to each new pod with the annotation outrigger/settings. See docs/kubernetes.md.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: outrigger
spec:
  policyName: outrigger
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: outrigger
spec:
  failurePolicy: Fail
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: has-settings
      expression: object.metadata.?annotations['outrigger/settings'].hasValue()
    - name: has-no-sidecar-yet
      expression: object.spec.?initContainers.orValue([]).all(container, container.name != 'outrigger')

  variables:
    # Put your image here.
    - name: image
      expression: object.metadata.annotations[?'outrigger/image'].orValue('outrigger:0.1.0')
    - name: portText
      expression: object.metadata.annotations[?'outrigger/port'].orValue('9464')
    - name: port
      expression: int(variables.portText)
    # buffer.spill_size (4 GiB by default) and a tenth more.
    - name: disk
      expression: object.metadata.annotations[?'outrigger/disk'].orValue('4506Mi')
    - name: memory
      expression: object.metadata.annotations[?'outrigger/memory-limit'].orValue('256Mi')
    - name: cpu
      expression: object.metadata.annotations[?'outrigger/cpu-limit'].orValue('')
    - name: appName
      expression: object.metadata.annotations[?'outrigger/container'].orValue(object.spec.containers[0].name)
    - name: secret
      expression: object.metadata.annotations[?'outrigger/secret']
    - name: unknown
      expression: >-
        object.metadata.annotations.filter(name, name.startsWith('outrigger/') && !(name.substring(10) in
        ['settings', 'secret', 'container', 'image', 'port', 'memory-limit', 'cpu-limit', 'disk']))
    - name: complaint
      expression: >-
        size(variables.unknown) > 0 ? variables.unknown[0] + ' is no annotation of Outrigger'
        : object.metadata.annotations['outrigger/settings'].trim() == '' ? 'outrigger/settings is empty'
        : !object.spec.containers.exists(container, container.name == variables.appName)
        ? 'outrigger/container must name a container of this pod, not ' + variables.appName
        : !variables.portText.matches('^[1-9][0-9]{0,4}$') || variables.port > 65535
        ? 'outrigger/port must be from 1 to 65535, not ' + variables.portText
        : object.spec.containers.exists(container, container.?ports.orValue([]).exists(port, port.containerPort == variables.port))
        ? 'outrigger/port must name a free port, as the app has ' + variables.portText
        : !isQuantity(variables.disk) || quantity(variables.disk).isLessThan(quantity('1Mi'))
        ? 'outrigger/disk must be 1Mi or more, not ' + variables.disk
        : !isQuantity(variables.memory) || quantity(variables.memory).isLessThan(quantity('64Mi'))
        ? 'outrigger/memory-limit must be 64Mi or more, not ' + variables.memory
        : variables.cpu != '' && (!isQuantity(variables.cpu) || quantity(variables.cpu).isLessThan(quantity('50m')))
        ? 'outrigger/cpu-limit must be 50m or more, not ' + variables.cpu
        : variables.secret.hasValue() && !variables.secret.value().matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$')
        ? 'outrigger/secret must name a Secret, not ' + variables.secret.value()
        : !variables.image.matches(r'^\S+$') ? 'outrigger/image must name an image, not ' + variables.image
        : ''
    - name: appIndex
      expression: >-
        object.spec.containers.transformMapEntry(index, container, {container.name: index})[variables.appName]
    - name: app
      expression: object.spec.containers[variables.appIndex]
    - name: appCommand
      expression: variables.app.?lifecycle.preStop.exec.command.orValue([]).join(' ')
    # How long to wait at least, or '' if the app's own preStop hook does more than sleep.
    - name: seconds
      expression: >-
        !variables.app.?lifecycle.preStop.hasValue() ? '5'
        : has(variables.app.lifecycle.preStop.sleep) ? string(variables.app.lifecycle.preStop.sleep.seconds)
        : variables.appCommand.matches(r'^([a-z/]*sh -[a-z]*c )?([a-z/]*/)?sleep [0-9]+(\.[0-9]+)?s?;?\s*$')
        ? variables.appCommand.find('[0-9.]+')
        : ''

  mutations:
    # A mutation has no way to refuse a pod but to fail. A key that a map lacks is quoted in the error.
    # The mutations after it still run, and must not hide that error with one of their own.
    - patchType: JSONPatch
      jsonPatch:
        expression: "variables.complaint == '' ? [] : [JSONPatch{op: {'': ''}[variables.complaint]}]"

    # The sidecar goes after the other init containers, so that a mesh's proxy outlives it.
    # CEL wants the values of a map to have one type, and dyn() gives them that.
    - patchType: JSONPatch
      jsonPatch:
        expression: |
          variables.complaint != '' ? [] :
          (has(object.spec.initContainers) ? [] : [JSONPatch{op: 'add', path: '/spec/initContainers', value: []}]) +
          (has(object.spec.volumes) ? [] : [JSONPatch{op: 'add', path: '/spec/volumes', value: []}]) +
          [
            JSONPatch{op: 'add', path: '/spec/initContainers/-', value: {
              'name': dyn('outrigger'),
              'image': dyn(variables.image),
              'restartPolicy': dyn('Always'),
              'env': dyn([
                {'name': 'OUTRIGGER_CONFIG', 'value': '/etc/outrigger/settings/outrigger.yaml'},
                {'name': 'OUTRIGGER__ADMIN__LISTEN', 'value': '[::]:' + string(variables.port)},
                {'name': 'OUTRIGGER__BUFFER__SPILL_DIR', 'value': '/var/spool/outrigger'}
              ]),
              'ports': dyn([{'name': dyn('outrigger'), 'containerPort': dyn(variables.port)}]),
              'startupProbe': dyn({
                'httpGet': dyn({'path': '/livez', 'port': 'outrigger'}),
                'periodSeconds': dyn(1),
                'failureThreshold': dyn(60)
              }),
              'livenessProbe': dyn({
                'httpGet': dyn({'path': '/livez', 'port': 'outrigger'}),
                'timeoutSeconds': dyn(5),
                'failureThreshold': dyn(6)
              }),
              'lifecycle': dyn({'preStop': {'exec': {'command': ['/usr/local/bin/outrigger', 'drain']}}}),
              'terminationMessagePolicy': dyn('FallbackToLogsOnError'),
              'resources': dyn({
                'requests': dyn({'cpu': '50m', 'memory': '64Mi', 'ephemeral-storage': string(variables.disk)}),
                'limits': dyn(variables.cpu == '' ? {'memory': variables.memory} : {'memory': variables.memory, 'cpu': variables.cpu})
              }),
              'securityContext': dyn({
                'runAsNonRoot': dyn(true),
                'runAsUser': dyn(65532), // OpenShift picks its own: remove this line there
                'readOnlyRootFilesystem': dyn(true),
                'allowPrivilegeEscalation': dyn(false),
                'capabilities': dyn({'drop': ['ALL']}),
                'seccompProfile': dyn({'type': 'RuntimeDefault'})
              }),
              'volumeMounts': dyn([
                {'name': dyn('outrigger-settings'), 'mountPath': dyn('/etc/outrigger/settings'), 'readOnly': dyn(true)},
                {'name': dyn('outrigger-spill'), 'mountPath': dyn('/var/spool/outrigger')}
              ])
            }},
            JSONPatch{op: 'add', path: '/spec/volumes/-', value: {
              'name': dyn('outrigger-settings'),
              'downwardAPI': dyn({'items': [{
                'path': dyn('outrigger.yaml'),
                'fieldRef': dyn({'fieldPath': "metadata.annotations['outrigger/settings']"})
              }]})
            }},
            JSONPatch{op: 'add', path: '/spec/volumes/-', value: {
              'name': dyn('outrigger-spill'),
              'emptyDir': dyn({'sizeLimit': variables.disk})
            }}
          ]

    - patchType: JSONPatch
      jsonPatch:
        expression: |
          variables.complaint != '' || !variables.secret.hasValue() ? [] : [
            JSONPatch{op: 'add', path: '/spec/volumes/-', value: {
              'name': dyn('outrigger-secrets'),
              'secret': dyn({'secretName': variables.secret.value()})
            }},
            JSONPatch{
              op: 'add',
              path: '/spec/initContainers/' + string(size(object.spec.initContainers) - 1) + '/volumeMounts/-',
              value: {'name': dyn('outrigger-secrets'), 'mountPath': dyn('/etc/outrigger/secrets'), 'readOnly': dyn(true)}
            }
          ]

    # The app's hook holds back its SIGTERM until the sidecar has drained.
    - patchType: JSONPatch
      jsonPatch:
        expression: |
          variables.seconds == '' ? [] :
          (has(variables.app.lifecycle) ? [] : [
            JSONPatch{op: 'add', path: '/spec/containers/' + string(variables.appIndex) + '/lifecycle', value: {}}
          ]) + [
            JSONPatch{
              op: 'add',
              path: '/spec/containers/' + string(variables.appIndex) + '/lifecycle/preStop',
              value: {'httpGet': {'path': dyn('/drained?min=' + variables.seconds + 's'), 'port': dyn(variables.port)}}
            }
          ]

    # The drain takes up to 35 s by default, and the last commit 5 s. The app keeps the time that it had.
    - patchType: JSONPatch
      jsonPatch:
        expression: |
          [JSONPatch{
            op: 'add',
            path: '/spec/terminationGracePeriodSeconds',
            value: object.spec.?terminationGracePeriodSeconds.orValue(30) + 40
          }]
