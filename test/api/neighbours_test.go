//go:build linux

package api

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
)

func TestAnEndpointSliceSuitsOtherControllers(t *testing.T) {
	s := shared(t)
	name := strings.Repeat("a", 63)
	s.App(name, sleeper)
	s.AwaitText("endpointslice/"+name+"-gateway-ipv4", "range .endpoints[*]}{.targetRef.kind} {.targetRef.namespace}/{.targetRef.name} {end",
		"Pod "+kit.System+"/"+gateways[0].Pod.Name, "Pod "+kit.System+"/"+gateways[1].Pod.Name)
}

func TestAnAutoscalerThatScalesFromZeroWakes(t *testing.T) {
	s := shared(t)
	s.Apply(`{apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, metadata: {name: keda-hpa-web},
	  spec: {maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}`)
	asleep(s, "web", sleeper)
	s.Kube("scale", "deployment/web", "--replicas=2")
	runEcho(s, "web")
	s.AwaitState("web", v1alpha1.StateRunning)
	s.AwaitField("deployment/web", ".spec.replicas", "2")
}

func TestTheDoctorFindsWhatSleepDoesNotSuit(t *testing.T) {
	s := alone(t)
	s.App("web", "image: web, port: 80, sleep: {after: 1h, allowFrom: [{cidr: 198.18.0.0/16}]}")
	entrance(s, "web", 0)
	examine := func(patterns ...string) {
		t.Helper()
		said, _ := s.Run("doctor", "cluster")
		for _, pattern := range patterns {
			if !regexp.MustCompile("(?m)^" + pattern).MatchString(said) {
				t.Errorf("no line is like %q in:\n%s", pattern, said)
			}
		}
	}
	examine("ok +mesh", "ok +network", "ok +backups", "ok +egress", "warning +allowFrom .*/web")

	s.Kube("label", "namespace", s.Name, "istio-injection=enabled")
	for _, other := range []struct{ group, plural, kind, spec string }{
		{"cilium.io", "ciliumnetworkpolicies", "CiliumNetworkPolicy", "{}"},
		{"velero.io", "schedules", "Schedule", "{template: {defaultVolumesToFsBackup: true}}"},
	} {
		s.Apply(fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %[2]s.%[1]s}, spec: {
		  group: %[1]s, scope: Namespaced, names: {plural: %[2]s, kind: %[3]s},
		  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`,
			other.group, other.plural, other.kind))
		defer s.Kube("delete", "crd", other.plural+"."+other.group)
		s.Eventually(func() error {
			object := fmt.Sprintf("{apiVersion: %s/v1, kind: %s, metadata: {name: theirs}, spec: %s}", other.group, other.kind, other.spec)
			return kit.ApplyYAML(s.Ctx, s.Access, s.Name, object)
		})
	}
	examine(
		"warning +mesh .*"+s.Name+` \(Istio\)\n +allow plain traffic`,
		"warning +network .*CiliumNetworkPolicy.cilium.io "+s.Name+"/theirs",
		"warning +backups .*Schedule theirs.*\n +back the volumes up with CSI snapshots",
	)
}
