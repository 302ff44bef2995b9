//go:build linux

package api

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/fluxcd/pkg/ssa"
	"github.com/fluxcd/pkg/ssa/jsondiff"
	ssautils "github.com/fluxcd/pkg/ssa/utils"
	"sigs.k8s.io/yaml"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
)

func TestHelmUpgradesAGroupAwakeAndAsleep(t *testing.T) {
	kit.Slow(t, "it upgrades a chart several times")
	s := shared(t)
	installShop(s, "--set=web.replicas=2")
	adoptShop(s, "--suspend-cronjobs")
	s.Contains(s.Kube("get", "deployment/web", "--show-managed-fields", "-o", "jsonpath={..managedFields[?(@.manager=='helm')].operation}"), "Apply")
	upgrade := func(replicas int) {
		t.Helper()
		s.Must(s.UpgradeShop(s.Ctx, s.Name, fmt.Sprint("--set=web.replicas=", replicas), "--wait", "--timeout=1m"))
		s.AwaitGroup("shop", v1alpha1.StateRunning)
		s.Must(s.FieldIs("deployment/web", ".spec.replicas", fmt.Sprint(replicas))())
	}
	// An upgrade that changes nothing looks most like a tool that resets the scale.
	for range 4 {
		upgrade(2)
		sleepShop(s)
	}
	s.Must(s.FieldIs(shop, ".status.lastWake.cause}{.status.scaleResets", "Scale")())

	s.Text(s.Run("wake", shop))
	upgrade(3)
	s.Text(s.Run("resume", shop))
	sleepShop(s)
	upgrade(0)
	s.Throughout(time.Second, s.FieldIs("deployment/web", ".spec.replicas", "0"))
}

func TestHelmUpgradesAnAdoptedWorkload(t *testing.T) {
	s := shared(t)
	installShop(s)
	s.Text(s.Run("adopt", "deployment/web"))
	for replicas := 2; replicas < 6; replicas++ {
		s.AwaitReady("application/web-wake", v1alpha1.ReasonAvailable)
		s.Text(s.Run("sleep", "web-wake"))
		s.Contains(s.Kube("get", "endpointslices", "-l", "kubernetes.io/service-name=web", "-o", "name"), "web-gateway-ipv4")
		s.Must(s.UpgradeShop(s.Ctx, s.Name, fmt.Sprint("--set=web.replicas=", replicas), "--wait", "--timeout=1m"))
		s.AwaitState("web-wake", v1alpha1.StateRunning)
	}
}

func TestKustomizeDeploysWakeAGroup(t *testing.T) {
	kit.Slow(t, "it deploys a namespace several times")
	s := shared(t)
	runPods(s)
	dir := t.TempDir()
	// The API has no replicas in Git, as if an autoscaler had it.
	manifests := kit.PartYAML("web") + "---\n" + strings.Replace(kit.PartYAML("api"), "replicas: 1,", "", 1)
	apply := func(from, to string, flags ...string) {
		s.Must(errors.Join(
			os.WriteFile(dir+"/kustomization.yaml", []byte("resources: [shop.yaml]"), 0o644),
			os.WriteFile(dir+"/shop.yaml", []byte(strings.Replace(manifests, from, to, 1)), 0o644),
		))
		s.Kube(append([]string{"apply", "-k", dir}, flags...)...)
	}
	apply("", "")
	s.Kube("scale", "deployment/api", "--replicas=3")
	adoptShop(s)
	for _, flags := range [][]string{nil, nil, nil, {"--server-side"}} {
		apply("", "", flags...)
		sleepShop(s)
	}
	s.Must(s.FieldIs(shop, ".status.scaleResets", "")())

	s.Kube("set", "env", "deployment/api", "REVISION=2")
	s.AwaitGroup("shop", v1alpha1.StateRunning)
	s.Must(s.FieldIs("deployment/api", ".spec.replicas", "3")())

	if took := s.Timestamp(shop, ".status.since").Sub(s.Timestamp(shop, ".status.lastWake.time")); took < 3*time.Second {
		t.Errorf("the group ran %s after the deploy began, which leaves that no time for its other workloads", took)
	}
}

// It applies as Flux's kustomize-controller does, with the same library, and then follows the advice in the group's status.
func TestAGroupStopsFightingFluxAndSaysHowToEndTheFight(t *testing.T) {
	s := shared(t)
	runPods(s)
	flux := ssa.NewResourceManager(s.WithWatch, nil, ssa.Owner{Field: "kustomize-controller", Group: "kustomize.toolkit.fluxcd.io"})
	options := ssa.DefaultApplyOptions()
	sync := func(manifests string) {
		objects, err := ssautils.ReadObjects(strings.NewReader(manifests))
		s.Must(err)
		for _, object := range objects {
			object.SetNamespace(s.Name)
		}
		_, err = flux.ApplyAll(s.Ctx, objects, options)
		s.Must(err)
	}
	manifests := strings.Replace(kit.PartYAML("web"), "replicas: 1", "replicas: 2", 1)
	sync(manifests)
	adoptShop(s)
	sync(manifests)
	s.AwaitGroup("shop", v1alpha1.StateRunning)
	s.AwaitField(shop, ".status.scaleResets", "1")
	// The command sleep would count as a new attempt, and forget the resets. So would a wake that no reset has caused.
	s.Text(s.Run("suspend", shop))
	for _, resets := range []string{"2", "3"} {
		s.AwaitField("deployment/web", ".spec.replicas", "0")
		s.AwaitGroup("shop", v1alpha1.StateStopped)
		sync(manifests)
		s.AwaitField(shop, ".status.scaleResets", resets)
	}
	s.Text(s.Run("resume", shop))
	s.AwaitReady(shop, v1alpha1.ReasonScaleConflict, "kustomize-controller", "Flux's Kustomization")
	s.AwaitField("deployment/web", ".spec.replicas", "2")

	advice := s.Text(s.Field(shop, `.status.conditions[?(@.type=="Stalled")].message`))
	var kustomization struct {
		Ignore []struct {
			Paths  []string
			Target *jsondiff.Selector
		}
	}
	s.Must(yaml.UnmarshalStrict([]byte(regexp.MustCompile(`ignore: [^;]*`).FindString(advice)), &kustomization))
	for _, rule := range kustomization.Ignore {
		options.DriftIgnoreRules = append(options.DriftIgnoreRules, jsondiff.IgnoreRule{Paths: rule.Paths, Selector: rule.Target})
	}
	s.Text(s.Run("sleep", shop))
	sync(manifests)
	s.Throughout(time.Second, s.FieldIs(shop, ".status.state", "Asleep"))

	sync(strings.Replace(manifests, "[shop, web,", "[shop, newer,", 1))
	s.AwaitGroup("shop", v1alpha1.StateRunning)
	s.Must(s.FieldIs("deployment/web", ".spec.replicas", "2")())
}

// KEDA itself does not run here. This checks what it would read.
func TestAScaledObjectIsPausedWhileItsWorkloadSleeps(t *testing.T) {
	kit.Slow(t, "it installs a further kind, and waits for that to be noticed")
	s := shared(t)
	runPods(s)
	// An older kubectl takes a manifest that starts with a brace for JSON.
	s.Text(s.Kubectl(s.Ctx, "---\n"+`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: scaledobjects.keda.sh},
	  spec: {group: keda.sh, scope: Namespaced, names: {plural: scaledobjects, kind: ScaledObject}, versions: [
	    {name: v1alpha1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`,
		"apply", "-f", "-"))
	s.Eventually(func() error {
		_, err := s.Kubectl(s.Ctx, "---\n{apiVersion: keda.sh/v1alpha1, kind: ScaledObject, metadata: {name: queue}}", "apply", "-n", s.Name, "-f", "-")
		return err
	})
	uid := s.Kube("get", "scaledobject/queue", "-o", "jsonpath={.metadata.uid}")
	s.Apply(kit.PartYAML("web") + `---
{apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, spec: {minReplicas: 2, maxReplicas: 5,
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}, metadata: {name: keda-hpa-queue,
  ownerReferences: [{apiVersion: keda.sh/v1alpha1, kind: ScaledObject, name: queue, controller: true, uid: ` + uid + `}]}}`)
	s.AwaitField("deployment/web", ".spec.replicas", "2")
	paused := func() string {
		return s.Kube("get", "scaledobject/queue", "-o", `jsonpath=[{.metadata.annotations.autoscaling\.keda\.sh/paused-replicas}]`)
	}

	adoptShop(s)
	s.Contains(paused(), "[0]")
	s.Kube("delete", shop)
	s.Contains(paused(), "[]")
	s.Must(s.FieldIs("deployment/web", ".spec.replicas", "2")())

	s.Text(s.Run("adopt", "deployment/web"))
	s.AwaitReady("application/web-wake", v1alpha1.ReasonAvailable)
	s.Text(s.Run("sleep", "web-wake"))
	s.Contains(paused(), "[0]")
	s.Text(s.Run("wake", "web-wake"))
	s.Contains(paused(), "[]")
}
