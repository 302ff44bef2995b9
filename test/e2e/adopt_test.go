//go:build linux

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
)

func TestAdoptChangesNothingButTheScale(t *testing.T) {
	for _, kind := range []string{"Deployment", "StatefulSet"} {
		t.Run(kind, func(t *testing.T) {
			s := shared(t)
			workload := strings.ToLower(kind) + "/shop"
			s.Apply(fmt.Sprintf(`{apiVersion: apps/v1, kind: %s, metadata: {name: shop}, spec: {replicas: 2, selector: {matchLabels: {app: shop}},
  template: {metadata: {labels: {app: shop}}, spec: {containers: [{name: main, image: %s, ports: [{name: web, containerPort: 8080}]}]}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: shop}, spec: {selector: {app: shop}, ports: [{port: 80, targetPort: web}]}}`,
				kind, kit.WorkloadImage))
			from := s.client(nil)
			s.AwaitField(workload, ".status.readyReplicas", "2")
			snapshot := func() string {
				return s.Kube(
					"get",
					workload,
					"service/shop",
					"-o",
					"jsonpath={.items[*].spec} {.items[*].metadata['labels','annotations','ownerReferences','finalizers']}",
				)
			}
			before := snapshot()

			s.Contains(s.Text(s.Run("adopt", workload, "--after", "2s", "--unused-service", "shop")), "application/shop-wake created",
				"shop-wake."+s.Name+":80")
			s.awaitReady(from, "shop-wake", 80)
			s.AwaitState("shop-wake", v1alpha1.StateAsleep)
			s.AwaitField(workload, ".spec.replicas", "0")
			s.Contains(s.get(from, "shop-wake:80/"), "shop-")
			s.Must(s.FieldIs(workload, ".spec.replicas", "2")())
			_, err := s.Run("adopt", workload)
			s.Refused(err, "already belongs to application/shop-wake")

			s.AwaitState("shop-wake", v1alpha1.StateAsleep)
			s.Kube("delete", "app", "shop-wake")
			if after := snapshot(); after != before {
				t.Errorf("it was\n%s\nand is now\n%s", before, after)
			}
			s.admitted(from, "shop:80")
		})
	}
}
