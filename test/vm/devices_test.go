//go:build linux

package vm

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"time"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
)

// awaitDisk is a script that sets $disk to the device with that serial number.
func awaitDisk(serial string) string {
	return `until disk=$(grep -lx ` + serial + ` /sys/block/*/serial); do sleep 0.1; done; disk=/dev/$(echo $disk | cut -d/ -f4); `
}

func TestAFileMovesWithItsDisk(t *testing.T) {
	s := shared(t)
	host := s.host("a")
	const data, scratch = "{name: data, diskRef: {name: data}}", "{name: scratch, emptyDisk: {sizeLimit: 4Mi}}"
	s.vm(host, "first", "disks: ["+scratch+"]")
	boot := s.bootID("first")

	// A Disk that is missing takes no other away.
	s.vm(host, "first", "disks: ["+scratch+", "+data+"]")
	s.AwaitReady("instance/first", v1alpha1.ReasonNotFound, "there is no Disk data")
	s.AwaitField("instance/first", ".status.disks[*].state", "Attached Pending")
	s.Object("Disk", "data", "resources: {storage: 16Mi}")
	s.in("first", awaitDisk("odb")+"mke2fs $disk && mount -t ext4 $disk /mnt && echo moved > /mnt/note && umount /mnt")

	s.Object("Disk", "data", "resources: {storage: 32Mi}")
	s.in("first", awaitDisk("odb")+"until [ $(blockdev --getsize64 $disk) = 33554432 ]; do sleep 0.1; done")
	s.Refused(kit.ApplyYAML(s.Ctx, s.Access, s.Name, kit.ObjectYAML("Disk", "data", "resources: {storage: 8Mi}")), "never shrink")

	s.vm(host, "second", "disks: ["+data+"]")
	s.AwaitReady("instance/second", v1alpha1.ReasonDiskInUse, "held by the Instance first")
	s.vm(host, "first", "disks: ["+scratch+"]")
	s.AwaitField("disk/data", ".status.instanceRef.name", "second")
	s.AwaitField("instance/second", ".status.host.state", "Running")
	s.equal("the note", s.in("second", awaitDisk("oda")+"mount -t ext4 $disk /mnt && cat /mnt/note"), "moved")
	s.equal("the boot", s.bootID("first"), boot)

	s.Kube("delete", "disk", "data", "--wait=false")
	s.AwaitReady("disk/data", v1alpha1.ReasonDeleting, "the Instance second still has it")
	s.equal("the note", s.in("second", "cat /mnt/note"), "moved")
	s.Kube("delete", "instances", "--all")
	s.awaitClean(host)
}

func TestADiskGetsTheLastWritesOfAMachineThatIsDeleted(t *testing.T) {
	kit.Slow(t, "it boots three guests")
	s := shared(t)
	host := s.host("a")
	const disks = "disks: [{name: data, diskRef: {name: data}}]"
	mount := awaitDisk("oda") + "mount -t ext4 $disk /mnt && "
	s.Object("Disk", "data", "resources: {storage: 16Mi}")
	s.vm(host, "awake", disks)
	s.in("awake", awaitDisk("oda")+"mke2fs $disk")
	s.in("awake", mount+"echo one > /mnt/note")
	s.Kube("delete", "instance", "awake")

	s.vm(host, "asleep", sleepy+disks)
	s.in("asleep", mount+"echo two >> /mnt/note")
	s.hibernate("asleep")
	s.Kube("delete", "instance", "asleep")

	s.vm(host, "reader", disks)
	s.equal("the note", s.in("reader", mount+"xargs < /mnt/note"), "one two")
}

func TestDataIsNeitherDroppedNorReplacedQuietly(t *testing.T) {
	s := shared(t)
	host := s.host("a")
	s.vm(host, "first", "power: 'Off', disks: [{name: d, emptyDisk: {sizeLimit: 1Mi}}]")
	s.AwaitField("instance/first", ".status.host.state", "Stopped")
	disk := s.Text(s.Field("instance/first", ".status.assignment.disks[0].disk"))
	s.vm(host, "first", "power: 'Off', disks: [{name: d, diskRef: {name: "+disk+"}}]")
	s.AwaitField("disk/"+disk, ".metadata.ownerReferences", "")
	s.AwaitReady("disk/"+disk, v1alpha1.ReasonAvailable)

	// The host starts without its data volume.
	host.Agent.Stop()
	host.Runtime.Stop()
	s.Must(os.Rename(host.Dir, host.Dir+".away"))
	s.Must(host.Start(s.Ctx))
	s.AwaitReady("instance/first", v1alpha1.ReasonHostError, "are missing")
	s.AwaitReady("disk/"+disk, v1alpha1.ReasonHostError, "is missing")
	s.awaitClean(host)
	s.Kube("delete", "instances,disks", "--all", "--timeout=1m")
}

// serveAt starts a server on one of the sandbox's addresses.
func (s space) serveAt(address string, handler http.Handler) *httptest.Server {
	listener, err := net.Listen("tcp", address+":0")
	s.Must(err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}}
	server.Start()
	s.T.Cleanup(server.Close)
	return server
}

func TestNetworksSpanHostsAndStayApart(t *testing.T) {
	s := shared(t)
	here := s.host("a")
	there := s.host("b")
	for _, name := range []string{"red", "blue"} {
		s.Object("Network", name, "")
		s.Object("Subnet", name, "networkRef: {name: "+name+"}, cidrs: [10.0.0.0/24]")
	}
	nic := func(subnet, address string) string {
		return "{name: " + subnet + ", subnetRef: {name: " + subnet + "}, ips: [" + address + "]}"
	}
	s.vm(here, "one", "networkInterfaces: ["+nic("red", "10.0.0.11")+"]")
	s.vm(there, "two", "networkInterfaces: ["+nic("red", "10.0.0.12")+"]")
	s.vm(here, "stranger", "networkInterfaces: ["+nic("blue", "10.0.0.13")+"]")
	s.in("two", "true")
	s.AwaitField("instance/two", ".status.networkInterfaces[0].ips[0]", "10.0.0.12")
	// The largest packet that the guests' MTU allows must cross too.
	s.in("one", "ping -c 1 -w 60 -s 1422 10.0.0.12")
	s.in("stranger", "ping -c 1 -w 60 10.0.0.1 && ! ping -w 3 10.0.0.12 && ! ping -w 2 10.0.0.11")

	answer := http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		_, _ = io.WriteString(response, request.RemoteAddr)
	})
	open := s.serveAt(kit.RackAddress, answer)
	denied := s.serveAt(kit.DeniedAddress, answer)
	s.in("one", "! timeout 3 wget -qO- "+open.URL)
	s.Object("Network", "red", "outbound: true")
	// A guest learns of the way out when it renews its lease.
	s.Contains(s.in("one", "until killall -USR1 udhcpc; timeout 5 wget -qO- "+open.URL+"; do sleep 1; done"), here.Address.String()+":")
	s.in("one", "! timeout 3 wget -qO- "+denied.URL+" && ! ping -w 2 "+here.Address.String()+" && ! ping -w 2 "+there.Address.String())

	s.Object("Network", "more", "")
	s.Object("Subnet", "more", "networkRef: {name: more}, cidrs: [10.0.1.0/24]")
	s.vm(here, "stranger", "networkInterfaces: ["+nic("blue", "10.0.0.13")+", "+nic("more", "10.0.1.13")+"]")
	s.in("stranger", "until ip address | grep -q 10.0.1.13; do sleep 0.2; done")

	s.Kube("delete", "subnet", "red", "--wait=false")
	s.AwaitReady("subnet/red", v1alpha1.ReasonDeleting, "one", "two")
	s.in("two", "ping -c 1 -w 60 10.0.0.11")
	s.Kube("delete", "instances", "--all")
	s.Gone("red", &v1alpha1.Subnet{})
	s.awaitClean(here)
	s.awaitClean(there)
}
