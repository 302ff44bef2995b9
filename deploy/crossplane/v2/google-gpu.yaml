# A Talos machine with a GPU on Google Cloud, for the GPU pool.
apiVersion: apiextensions.crossplane.io/v1
kind: Composition
metadata:
  name: dormouse-google-gpu
  labels: {provider: google, nodetype: gpu}
spec:
  compositeTypeRef: {apiVersion: tanuu.dev/v1beta1, kind: TanuuNode}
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
              apiVersion: compute.gcp.m.upbound.io/v1beta1
              kind: Instance
              spec:
                providerConfigRef: {kind: ClusterProviderConfig, name: default}
                forProvider:
                  machineType: g2-standard-4
                  # Google cannot move a running machine that has a GPU.
                  scheduling: {onHostMaintenance: TERMINATE}
                  bootDisk:
                    initializeParams: {size: 100, type: pd-balanced}
                  networkInterface:
                    - subnetwork: default
                      # A public address, from which it reaches Omni. Remove this if the subnetwork has Cloud NAT.
                      accessConfig: [{networkTier: PREMIUM}]
            patches:
              # The machine's name becomes its host name, by which Dormouse finds it in Omni.
              - type: FromCompositeFieldPath
                fromFieldPath: metadata.name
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
