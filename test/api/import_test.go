//go:build linux

package api

import (
	"fmt"
	"strings"
	"testing"

	"dormouse.dev/dormouse/test/internal/kit"
)

// serve makes the API server store a kind of another operator's. That operator does not run.
func serve(s *kit.Space, group, kind string) {
	plural := strings.ToLower(kind) + "s"
	s.Apply(fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %[1]s.%[2]s},
  spec: {group: %[2]s, scope: Namespaced, names: {kind: %[3]s, plural: %[1]s},
    versions: [{name: v1alpha1, served: true, storage: true, subresources: {status: {}}, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`,
		plural, group, kind))
	s.Kube("wait", "crd/"+plural+"."+group, "--for=condition=Established")
}

// Other tests say "app", which a second kind of that name could make ambiguous, so it runs alone.
func TestMovingOverFromALiveClusterKeepsTheVolume(t *testing.T) {
	s := alone(t)
	_, err := s.Run("import", "--from-cluster")
	s.Refused(err, "nothing of another operator's")
	_, err = s.Run("import", "--from-cluster", "a.yaml")
	s.Refused(err, "either files, or --from-cluster")

	const theirs = "applications.workload.otterscale.io"
	serve(s, "workload.otterscale.io", "Application")
	serve(s, "core.spheric.cloud", "LoadBalancer")
	s.Text(s.Kubectl(s.Ctx, `---
{apiVersion: workload.otterscale.io/v1alpha1, kind: Application, metadata: {name: shop, finalizers: [otterscale.io/none]}, spec: {deploymentConfig: {
    mountPath: /data, persistentVolumeClaim: {accessModes: [ReadWriteMany], resources: {requests: {storage: 1Gi}}},
    deployment: {selector: {matchLabels: {app: shop}}, template: {metadata: {labels: {app: shop}}, spec: {containers: [{name: main, image: shop}]}}}}}}
---
{apiVersion: core.spheric.cloud/v1alpha1, kind: LoadBalancer, metadata: {name: front}}`, "-n", s.Name, "apply", "-f", "-"))
	owned := fmt.Sprintf(
		"{name: shop, ownerReferences: [{apiVersion: workload.otterscale.io/v1alpha1, kind: Application, name: shop, controller: "+
			"true, uid: %s}]}",
		s.Kube("get", theirs, "shop", "-o", "jsonpath={.metadata.uid}"))
	s.Apply(strings.Replace(kit.ClaimYAML("shop"), "{name: shop}", owned, 1))
	claim := s.Text(s.Field("persistentvolumeclaim/shop", ".metadata.uid"))

	cmd := s.Command(s.Ctx, s.Dormouse, "import", "--from-cluster", "-A")
	var warnings strings.Builder
	cmd.Stderr = &warnings
	converted, err := cmd.Output()
	s.Contains(
		s.Text(warnings.String(), err),
		"LoadBalancer "+s.Name+"/front: it is left out",
		"Application "+s.Name+"/shop: its claim will outlive",
	)
	for _, litter := range []string{"uid:", "resourceVersion", "managedFields", "last-applied", "finalizers", "LoadBalancer"} {
		if strings.Contains(string(converted), litter) {
			t.Errorf("%s is in:\n%s", litter, converted)
		}
	}

	// These are the steps of docs/moving.md. The collector learns of a new kind only in its own time.
	s.Kube("patch", theirs, "shop", "--type=merge", "-p", `{"metadata":{"finalizers":null}}`)
	s.Kube("delete", theirs, "shop", "--cascade=orphan", "--timeout=2m")
	s.Kube("annotate", "pvc/shop", "dormouse.dev/owner=Application/shop")
	s.Text(s.Kubectl(s.Ctx, string(converted), "apply", "-f", "-"))
	s.AwaitField("application/shop", ".status.persistentVolumeClaimRef.name", "shop")
	s.AwaitField("deployment/shop", ".spec.template.spec.volumes[0].persistentVolumeClaim.claimName", "shop")
	s.Must(s.FieldIs("persistentvolumeclaim/shop", ".metadata.uid", claim)())
	s.Kube("delete", "crd", theirs, "loadbalancers.core.spheric.cloud")
}
