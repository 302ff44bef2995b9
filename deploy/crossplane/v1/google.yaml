# A Talos machine on Google Cloud. It has no label nodetype, so it serves every pool that has no composition of its own.
apiVersion: apiextensions.crossplane.io/v1
kind: Composition
metadata:
  name: dormouse-google
  labels: {provider: google}
spec:
  compositeTypeRef: {apiVersion: tanuu.dev/v1beta1, kind: XTanuuNode}
  mode: Pipeline
  pipeline:
    - step: machine
      functionRef: {name: function-patch-and-transform}
      input:
        apiVersion: pt.fn.crossplane.io/v1beta1
        kind: Resources
        resources:
          - name: machine
            base:
              apiVersion: compute.gcp.upbound.io/v1beta2
              kind: Instance
              spec:
                providerConfigRef: {name: default}
                forProvider:
                  machineType: e2-standard-4
                  bootDisk:
                    initializeParams: {size: 50, type: pd-balanced}
                  networkInterface:
                    - subnetwork: default
                      # A public address, from which it reaches Omni. Remove this if the subnetwork has Cloud NAT.
                      accessConfig: [{networkTier: PREMIUM}]
            patches:
              # The machine's name becomes its host name, by which Dormouse finds it in Omni.
              - type: FromCompositeFieldPath
                fromFieldPath: metadata.labels[crossplane.io/claim-name]
                toFieldPath: metadata.annotations[crossplane.io/external-name]
              # An image in the same project, made from Omni's installation media so that it joins by itself.
              - type: FromCompositeFieldPath
                fromFieldPath: spec.parameters.talosVersion
                toFieldPath: spec.forProvider.bootDisk.initializeParams.image
                transforms:
                  - type: string
                    string: {type: Format, fmt: "talos-%s"}
              - type: FromCompositeFieldPath
                fromFieldPath: spec.parameters.zone
                toFieldPath: spec.forProvider.zone
              - type: FromCompositeFieldPath
                fromFieldPath: spec.parameters.machineType
                toFieldPath: spec.forProvider.machineType
              - type: FromCompositeFieldPath
                fromFieldPath: spec.parameters.subnetwork
                toFieldPath: spec.forProvider.networkInterface[0].subnetwork
              - type: FromCompositeFieldPath
                fromFieldPath: spec.parameters.providerConfig
                toFieldPath: spec.providerConfigRef.name
              - type: FromCompositeFieldPath
                fromFieldPath: spec.parameters.serviceAccount
                toFieldPath: spec.forProvider.serviceAccount.email
              # A service account needs scopes, and a machine without one must have none.
              - type: FromCompositeFieldPath
                fromFieldPath: spec.parameters.serviceAccount
                toFieldPath: spec.forProvider.serviceAccount.scopes
                transforms:
                  - type: match
                    match:
                      patterns:
                        - {type: regexp, regexp: ".", result: [cloud-platform]}
