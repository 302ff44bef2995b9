//go:build linux

package kit

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/charts"
	"dormouse.dev/dormouse/internal/packaging/image"
)

// ShopAnswer is how the shop's web server answers once all its parts do. The number of the visit follows.
const ShopAnswer = "web (api (cache) (db #"

// UpgradeShop installs or upgrades the chart in charts/shop with Helm 4. The tools must have Helm.
func (a *Access) UpgradeShop(ctx context.Context, namespace string, args ...string) error {
	dir, err := os.MkdirTemp("", "dormouse-shop-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := os.CopyFS(dir, charts.Shop); err != nil {
		return err
	}
	common := []string{"upgrade", "--install", "shop", filepath.Join(dir, "shop"), "-n", namespace, "--set=host=" + namespace + ".localhost"}
	_, err = Output(a.Command(ctx, a.Path(Helm), append(common, args...)...))
	return err
}

// PartYAML returns a Deployment that runs one part of the shop on port 8080, and a Service of the same name on port 80.
func PartYAML(name string, args ...string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %[1]s}, spec: {replicas: 1,
  selector: {matchLabels: {app: %[1]s}}, template: {metadata: {labels: {app: %[1]s}}, spec: {containers: [{name: main, image: %[2]s,
    args: [shop, %[1]s, '--listen=:8080', %[3]s], readinessProbe: {periodSeconds: 1, httpGet: {path: /healthz, port: 8080}}}]}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: %[1]s}, spec: {selector: {app: %[1]s}, ports: [{port: 80, targetPort: 8080}]}}
`, name, image.HelloReference, strings.Join(args, ", "))
}

// AwaitGroup waits until a SleepGroup is in a state.
func (s *Space) AwaitGroup(name string, state v1alpha1.State) {
	s.T.Helper()
	s.AwaitField("sleepgroup/"+name, ".status.state", string(state))
}

// AwaitCondition waits until a condition of "KIND/NAME" has reason, and its message has every one of parts.
func (s *Space) AwaitCondition(object, condition, reason string, parts ...string) {
	s.T.Helper()
	path := fmt.Sprintf(`range .status.conditions[?(@.type==%q)]}[{.reason}] {.message}{end`, condition)
	s.AwaitText(object, path, append(parts, "["+reason+"]")...)
}

// Traces describes all of the namespace's workloads and Services that Dormouse could have changed, and whatever it could have added.
func (s *Space) Traces() string {
	s.T.Helper()
	const fields = `{range .items[*]}{.kind}/{.metadata.name} {.metadata['labels','annotations','finalizers']} {.spec}{"\n"}{end}`
	managers := s.Kube("get", "deployments,statefulsets,cronjobs", "--show-managed-fields", "-o", "jsonpath={..managedFields[*].manager}")
	return s.Kube("get", "deployments,statefulsets,cronjobs,services,replicasets", "-o", "jsonpath="+fields) +
		s.Kube("get", "endpointslices,networkpolicies", "-l", v1alpha1.LabelManagedBy+"="+v1alpha1.ManagedBy, "-o", "name") +
		s.Kube("get", "wakeroutes,sleepgroups", "-o", "name") +
		fmt.Sprint("managed by Dormouse: ", strings.Contains(managers, "dormouse"))
}

// AwaitTraces waits until Traces gives what it did before.
func (s *Space) AwaitTraces(before string) {
	s.T.Helper()
	s.Eventually(func() error {
		if now := s.Traces(); now != before {
			return fmt.Errorf("it was\n%s\nand is now\n%s", before, now)
		}
		return nil
	})
}
