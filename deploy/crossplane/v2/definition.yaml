# The composite resource that Dormouse creates for each machine of a Devenv, for Crossplane 2. See docs/devenv-omni.md.
apiVersion: apiextensions.crossplane.io/v2
kind: CompositeResourceDefinition
metadata:
  name: tanuunodes.tanuu.dev
spec:
  scope: Namespaced
  group: tanuu.dev
  names: {kind: TanuuNode, plural: tanuunodes}
  # An edit of a composition must not replace the machines of running clusters.
  defaultCompositionUpdatePolicy: Manual
  versions:
    - name: v1beta1
      served: true
      referenceable: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [parameters]
              properties:
                parameters:
                  type: object
                  required: [zone, talosVersion]
                  properties:
                    zone: {type: string, description: The zone of the machine.}
                    talosVersion: {type: string, description: "The digits of the version of Talos, such as 1103 for v1.10.3."}
                    machineType: {type: string, description: "When unset, the composition chooses."}
                    subnetwork: {type: string, description: "When unset, the composition chooses."}
                    serviceAccount: {type: string, description: "The machine's identity in the cloud. When unset, it has none."}
                    providerConfig: {type: string, description: The provider config that creates the machine.}
