//go:build linux

package vm

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
)

// unbootable takes its room like any machine, and costs no QEMU.
const unbootable = "image: 'host:none', rootDiskSize: 2Mi, instanceTypeRef: {name: small}, "

func (s space) createAtOnce(prefix string, count int, spec string) {
	var creates errgroup.Group
	for i := range count {
		creates.Go(func() error {
			return kit.ApplyYAML(s.Ctx, s.Access, s.Name, kit.ObjectYAML("Instance", fmt.Sprint(prefix, i), spec))
		})
	}
	s.Must(creates.Wait())
}

// awaitSettled waits until each Instance either is placed or waits for that reason, and returns the former.
func (s space) awaitSettled(reason string) (placed []v1alpha1.Instance) {
	s.T.Helper()
	s.Eventually(func() error {
		var list v1alpha1.InstanceList
		s.Must(s.List(s.Ctx, &list, client.InNamespace(s.Name)))
		placed = nil
		for _, instance := range list.Items {
			if instance.Status.Fleet != "" {
				placed = append(placed, instance)
			} else if !strings.Contains(fmt.Sprint(instance.Status.Conditions), reason) {
				return fmt.Errorf("%s is %v", instance.Name, instance.Status.Conditions)
			}
		}
		return nil
	})
	return placed
}

func TestConcurrentCreatesNeverOvercommit(t *testing.T) {
	s := shared(t)
	for _, name := range []string{"a", "b"} {
		s.Kube("label", "fleet", s.host(name, "--memory=400Mi").Name, "test="+s.Name)
	}
	s.createAtOnce("vm", 20, unbootable+"fleetSelector: {test: "+s.Name+"}")
	placed := s.awaitSettled(v1alpha1.ReasonUnschedulable)
	if len(placed) != 6 {
		t.Fatalf("%d are placed, where two Fleets have room for three each", len(placed))
	}
	s.Kube("delete", "instance", placed[0].Name)
	s.Eventually(func() error {
		if now := s.awaitSettled(v1alpha1.ReasonUnschedulable); len(now) != 6 {
			return fmt.Errorf("%d are placed", len(now))
		}
		return nil
	})
}

func TestAMachineEndsWithItsTTL(t *testing.T) {
	s := shared(t)
	host := s.host("a")
	s.vm(host, "brief", "ttl: 6s")
	s.AwaitField("instance/brief", ".status.host.state", "Running")
	id := s.id("brief")
	s.Gone("brief", &v1alpha1.Instance{})
	s.awaitClean(host, id)

	s.Text(s.Run("vm", "create", "made", "--image=host:tiny", "--type=none", "--ttl=1s", "--wait=false"))
	s.Gone("made", &v1alpha1.Instance{})
}

func TestAPendingMachineSaysWhy(t *testing.T) {
	s := shared(t)
	host, other := s.host("a", "--memory=200Mi"), s.host("b")
	on := unbootable + "fleetRef: {name: " + host.Name + "}, "
	s.Object("Instance", "vm", strings.Replace(on, "small", s.Name, 1))
	s.AwaitReady("instance/vm", v1alpha1.ReasonNotFound, "there is no InstanceType")
	s.Kube("patch", "fleet", host.Name, "--type=merge", "-p", `{"spec":{"taints":[{"key":"gpu"}]}}`)
	s.Apply(instanceType(s.Name, "1Gi"))
	s.AwaitReady("instance/vm", v1alpha1.ReasonUnschedulable, "has the taint gpu")
	on += "tolerations: [{key: gpu, operator: Exists}], "
	s.Object("Instance", "vm", strings.Replace(on, "small", s.Name, 1))
	s.AwaitReady("instance/vm", v1alpha1.ReasonUnschedulable, "no room for 1Gi of memory (200Mi free)")

	s.Object("Disk", "far", "resources: {storage: 1Mi}, fleetRef: {name: "+other.Name+"}")
	s.AwaitField("disk/far", ".status.fleet", other.Name)
	s.Object("Instance", "vm", on+"disks: [{name: d, diskRef: {name: far}}]")
	s.AwaitReady("instance/vm", v1alpha1.ReasonUnschedulable, "where the Disk far is")
	s.Object("Instance", "follower", unbootable+"disks: [{name: d, diskRef: {name: far}}]")
	s.AwaitField("instance/follower", ".status.fleet", other.Name)

	s.Kube("create", "quota", "team", "--hard=dormouse.dev/memory=200Mi")
	s.Object("Instance", "vm", on)
	s.AwaitReady("instance/vm", v1alpha1.ReasonQuotaExceeded, "the quota team", "128Mi of memory (72Mi free)")
	s.Kube("delete", "quota", "team")
	s.AwaitField("instance/vm", ".status.fleet", host.Name)

	for spec, refusal := range map[string]string{
		on + "firmware: UEFI":                                   "cannot change",
		on + "snapshotRef: {name: one}":                         "snapshot",
		strings.Replace(on, "host:none", "host:other", 1):       "cannot change",
		on + "disks: [{name: d, ephemeral: {}}]":                "diskTemplate",
		on + "disks: [{name: d}]":                               "exactly one of",
		on + "disks: [{name: d, device: 'a,b', emptyDisk: {}}]": "device",
	} {
		s.Refused(kit.ApplyYAML(s.Ctx, s.Access, s.Name, kit.ObjectYAML("Instance", "vm", spec)), refusal)
	}

	other.Agent.Stop()
	s.Eventually(func() error {
		_, err := s.Kubectl(s.Ctx, "", "wait", "fleet/"+other.Name, "--for=jsonpath={.status.state}=Offline", "--timeout=80s")
		return err
	})
	s.AwaitReady("instance/follower", v1alpha1.ReasonImageUnavailable)
	s.Object("Instance", "late", unbootable+"fleetRef: {name: "+other.Name+"}")
	s.AwaitReady("instance/late", v1alpha1.ReasonUnschedulable, "is not ready")
}

func TestAWakeWaitsForRoom(t *testing.T) {
	s := shared(t)
	host := s.host("a", "--memory=200Mi")
	s.vm(host, "sleeper", sleepy)
	boot := s.bootID("sleeper")
	s.hibernate("sleeper")
	s.vm(host, "other", "image: 'host:none'")
	s.AwaitField("instance/other", ".status.fleet", host.Name)

	answer := make(chan string, 1)
	go func() { answer <- fmt.Sprint(s.ssh("sleeper", "cat /proc/sys/kernel/random/boot_id")) }()
	s.AwaitReady("instance/sleeper", v1alpha1.ReasonNoRoom, "no room for 128Mi of memory")
	s.Kube("delete", "instance", "other")
	s.Contains(<-answer, boot)
}

// It restarts the controller, so it runs alone.
func TestAddressesAreNeverGivenTwice(t *testing.T) {
	s := space{kit.NewSpace(t, rack.Access)}
	host := s.host("a", "--cpus=64")
	spec := unbootable + "fleetRef: {name: " + host.Name + "}, networkInterfaces: [{name: eth, subnetRef: {name: few}}]"
	s.createAtOnce("early", 8, spec)
	s.awaitSettled(v1alpha1.ReasonNotFound)
	s.Object("Network", "net", "")
	s.Object("Subnet", "few", "networkRef: {name: net}, cidrs: [10.0.0.0/28]")
	s.AwaitField("instance/early0", ".status.fleet", host.Name)
	controller.Stop()
	s.createAtOnce("late", 8, spec)
	var err error
	controller, err = rack.StartController(context.WithoutCancel(s.Ctx))
	s.Must(err)

	var addresses []string
	for _, instance := range s.awaitSettled(v1alpha1.ReasonSubnetFull) {
		addresses = append(addresses, instance.Status.Assignment.Interfaces[0].Address)
	}
	slices.Sort(addresses)
	if len(addresses) != 13 || len(slices.Compact(slices.Clone(addresses))) != 13 {
		t.Fatalf("a /28 has 13 addresses for machines, and they got %v", addresses)
	}
	s.Object("Subnet", "rival", "networkRef: {name: net}, cidrs: [10.0.0.0/24]")
	s.AwaitReady("subnet/rival", v1alpha1.ReasonRangesOverlap, "the Subnet few")
}
