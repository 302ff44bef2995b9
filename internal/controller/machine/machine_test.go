package machine

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"dormouse.dev/dormouse/api/v1alpha1"
)

func drawUsage(t *rapid.T, label string) usage {
	amount := rapid.Int64Range(0, 4)
	return usage{amount.Draw(t, label), amount.Draw(t, label), amount.Draw(t, label)}
}

func TestTheSchedulerChoosesTheRoomiestFleetThatFits(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		coin := func(label string) bool { return rapid.IntRange(0, 3).Draw(t, label) == 0 }
		d := demand{now: drawUsage(t, "wants"), pins: map[string]string{}}
		if coin("selects") {
			d.selectors = []map[string]string{{"fast": "true"}}
		}
		if coin("tolerates") {
			d.tolerations = []v1alpha1.Toleration{{Key: "gpu", Operator: corev1.TolerationOpExists}}
		}
		if coin("pinned") {
			d.pins["f1"] = "which it names"
		}
		var offers, fitting []offer
		for i := range rapid.IntRange(0, 6).Draw(t, "fleets") {
			ready := !coin("silent")
			cordoned := coin("cordoned")
			fast := !coin("slow")
			tainted := coin("tainted")
			o := offer{
				&v1alpha1.Fleet{
					ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("f", i), Labels: map[string]string{"fast": fmt.Sprint(fast)}},
				},
				drawUsage(t, "free"),
			}
			o.Spec.Unschedulable = cordoned
			o.Status.Allocatable = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("4")}
			if ready {
				o.Status.Conditions = []metav1.Condition{{Type: v1alpha1.ConditionReady, Status: metav1.ConditionTrue}}
			}
			if tainted {
				o.Spec.Taints = []v1alpha1.Taint{{Key: "gpu", Value: "big"}}
			}
			left := o.free.minus(d.now)
			offers = append(offers, o)
			if ready && !cordoned && (fast || d.selectors == nil) && (!tainted || d.tolerations != nil) &&
				(len(d.pins) == 0 || i == 1) && min(left.cpus, left.memory, left.storage) >= 0 {
				fitting = append(fitting, o)
			}
		}
		chosen, problem := choose(d, offers)
		if (problem == nil) != (len(fitting) > 0) {
			t.Fatalf("%d fit, and it says %v", len(fitting), problem)
		}
		at := slices.IndexFunc(fitting, func(o offer) bool { return o.Fleet == chosen })
		if problem == nil &&
			(at < 0 || slices.ContainsFunc(fitting, func(o offer) bool { return o.free.memory > fitting[at].free.memory })) {
			t.Fatalf("it chose %s", chosen.Name)
		}
	})
}

func TestASubnetGivesOutEachUsableAddressOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		subnet, usable := &v1alpha1.Subnet{}, 0
		for i := range rapid.IntRange(1, 3).Draw(t, "ranges") {
			bits := rapid.IntRange(27, 30).Draw(t, "bits")
			subnet.Status.CIDRs = append(subnet.Status.CIDRs, fmt.Sprintf("10.0.%d.0/%d", i, bits))
			usable = usable + 1<<(32-bits) - 3
		}
		for taken := map[netip.Addr]string{}; ; {
			var asked netip.Addr
			if rapid.Bool().Draw(t, "asks") {
				asked = netip.AddrFrom4([4]byte{10, 0, rapid.ByteMax(3).Draw(t, "range"), rapid.ByteMax(33).Draw(t, "host")})
			}
			got, problem := allocate(subnet, asked, taken)
			switch address := got.Addr(); {
			case problem != nil && asked.IsValid():
			case problem != nil && len(taken) == usable:
				return
			case problem != nil, taken[address] != "", asked.IsValid() &&
				address != asked, address.As4()[3] < 2, !got.Contains(address.Next()), !slices.Contains(
				subnet.Status.CIDRs,
				got.Masked().String(),
			):
				t.Fatalf("asked for %s with %d of %d taken, it gave %s, %v", asked, len(taken), usable, got, problem)
			default:
				taken[address] = "someone"
			}
		}
	})
}

func TestDisksKeepTheirDeviceNames(t *testing.T) {
	assigned := []v1alpha1.AssignedDisk{
		{Name: "new"},
		{Name: "kept", Device: "odb"},
		{Name: "displaced", Device: "oda"},
		{Name: "asking", Device: "oda"},
	}
	nameDevices(assigned, []v1alpha1.InstanceDisk{{Name: "asking", Device: "oda"}})
	var got []string
	for _, disk := range assigned {
		got = append(got, disk.Device)
	}
	if want := []string{"odc", "odb", "odd", "oda"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestTwoInstancesNeverNameOneDisk(t *testing.T) {
	name := func(instance string, entry v1alpha1.DeviceName) string {
		return diskName(&v1alpha1.Instance{ObjectMeta: metav1.ObjectMeta{Name: instance}}, v1alpha1.InstanceDisk{Name: entry})
	}
	if name("a-b", "c") == name("a", "b-c") {
		t.Errorf("both are %s", name("a", "b-c"))
	}
}
