//go:build linux

package api

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
)

// forbid has admission refuse those updates in the namespace for which expression is true.
func forbid(s *kit.Space, group, resource, expression string) {
	s.T.Helper()
	policy := fmt.Sprintf(`---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: %[1]s}, spec: {
  matchConstraints: {resourceRules: [{apiGroups: [%s], apiVersions: ["*"], resources: [%s], operations: [UPDATE]}]},
  validations: [{expression: "request.namespace != '%[1]s' || !(%[4]s)", message: forbidden by the test}]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: %[1]s}, spec: {policyName: %[1]s, validationActions: [Deny]}}`,
		s.Name, group, resource, expression)
	s.Text(s.Kubectl(s.Ctx, policy, "create", "-f", "-"))
	s.T.Cleanup(func() { s.Text(s.Kubectl(context.WithoutCancel(s.Ctx), policy, "delete", "-f", "-")) })
}

func awaitRefusal(s *kit.Space, args ...string) {
	s.T.Helper()
	s.Eventually(func() error {
		_, err := s.Kubectl(s.Ctx, "", append(args, "-n", s.Name, "--dry-run=server")...)
		if !strings.Contains(fmt.Sprint(err), "forbidden by the test") {
			return fmt.Errorf("the policy is not enforced yet: %w", err)
		}
		return nil
	})
}

func TestACountThatCannotBeStoredIsNotDestroyed(t *testing.T) {
	s := shared(t)
	s.App("web", "image: web")
	s.AwaitField("application/web", ".status.deploymentRef.name", "web")
	uid := s.Text(s.Field("deployment/web", ".metadata.uid"))
	forbid(s, "dormouse.dev", "applications/status", "has(object.status.scaledDown)")
	awaitRefusal(
		s,
		"patch",
		"app/web",
		"--subresource=status",
		"--type=merge",
		"-p",
		`{"status":{"scaledDown":{"replicas":1,"generation":1,"time":"2026-01-01T00:00:00Z"}}}`,
	)

	s.App("web", "image: web, suspend: true")
	s.AwaitReason("web", v1alpha1.ConditionAwake, v1alpha1.ReasonSuspended)
	s.Throughout(time.Second, s.FieldIs("deployment/web", ".metadata.uid}{.spec.replicas", uid+"1"))
}

func TestAScaleDownThatIsRefusedDoesNotBlockAWake(t *testing.T) {
	s := shared(t)
	s.App("web", sleeper)
	runEcho(s, "web")
	to := entrance(s, "web", 0)
	forbid(s, "apps", "deployments", "object.spec.replicas == 0")
	awaitRefusal(s, "patch", "deployment/web", "-p", `{"spec":{"replicas":0}}`)

	s.Text(s.Run("sleep", "web", "--wait=false"))
	s.AwaitState("web", v1alpha1.StateFallingAsleep)
	s.Text(newCaller(s).send(to, "hi").answer())
}

func TestAStrangersPodsAreNeverTheBackend(t *testing.T) {
	s := shared(t)
	s.Kube("create", "deployment", "web", "--image=theirs")
	s.App("web", `image: web, port: 80, sleep: {awakeDuring: [{start: "00:00", end: "01:00", timeZone: Nowhere}]}`)
	entrance(s, "web", 0)
	s.Throughout(time.Second, s.FieldIs("wakeroute/application-web", ".spec.backend", "{}"))
}

func TestItSleepsOnlyOnceItsServiceLeadsToTheGateway(t *testing.T) {
	s := shared(t)
	s.Kube("create", "deployment", "web", "--image=theirs")
	s.Kube("expose", "deployment", "web", "--port=80")
	const spec = "workloadRef: {kind: Deployment, name: web}, port: 80, sleep: {holdTimeout: 1s, after: "
	s.App("web", spec+"1s}")
	s.AwaitReason("web", v1alpha1.ConditionStalled, v1alpha1.ReasonNameTaken)
	s.Throughout(5*time.Second, s.FieldIs("deployment/web", ".spec.replicas", "1"))

	s.Kube("annotate", "service", "web", "dormouse.dev/owner=Application/web")
	s.App("web", spec+"2s}")
	s.AwaitState("web", v1alpha1.StateAsleep)
	s.Must(s.FieldIs("service/web", ".spec.selector", "")())

	// With its workload gone there is nothing to switch the Service to, which must not hold up an uninstall.
	s.Kube("delete", "deployment", "web")
	s.App("web", "workloadRef: {kind: Deployment, name: web}, port: 80")
	s.Gone("application-web", &v1alpha1.WakeRoute{})
}

func TestASuspendThatWasFoughtOffCanBeResumed(t *testing.T) {
	s := shared(t)
	s.Kube("create", "deployment", "theirs", "--image=web")
	s.App("web", "workloadRef: {kind: Deployment, name: theirs}, port: 80, sleep: {}")
	s.Text(s.Run("suspend", "web"))
	for range 3 {
		s.AwaitField("deployment/theirs", ".spec.replicas", "0")
		s.Kube("scale", "deployment/theirs", "--replicas=1")
	}
	s.AwaitReason("web", v1alpha1.ConditionStalled, v1alpha1.ReasonScaleConflict)
	s.Text(s.Run("resume", "web", "--wait=false"))
	s.AwaitField("wakeroute/application-web", ".spec.phase", "Awake")
}

// The finalizer stands for a garbage collector that is slow, as it is on a large cluster or for a new CRD.
func TestARouteStaysForAsLongAsAnEndpointSliceLeadsToIt(t *testing.T) {
	s := shared(t)
	s.App("web", sleeper)
	runEcho(s, "web")
	entrance(s, "web", 0)
	const slice = "endpointslice/web-gateway-ipv4"
	s.Kube("patch", slice, "-p", `{"metadata":{"finalizers":["test.invalid/slow"]}}`)

	s.App("web", "image: web, port: 80")
	s.AwaitText(slice, ".metadata.deletionTimestamp", "Z")
	s.Throughout(time.Second, s.FieldIs("wakeroute/application-web", ".spec.service", "web"))

	s.Kube("patch", slice, "-p", `{"metadata":{"finalizers":null}}`)
	s.Gone("application-web", &v1alpha1.WakeRoute{})
}
