//go:build linux

package vm

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
)

// remember leaves random bytes in the guest's memory, on its root disk and on its Disk oda. None of them has been flushed.
var remember = awaitDisk("oda") + `mke2fs $disk >/dev/null && mount -t ext4 $disk /mnt &&
dd if=/dev/urandom of=/run/sample bs=1M count=8 2>/dev/null && head -c 99999 /run/sample | tee /root/sample > /mnt/sample; `

const (
	// recall reads the disks' samples from the disks themselves.
	recall   = "sync; echo 1 > /proc/sys/vm/drop_caches; cat /run/sample /root/sample /mnt/sample | md5sum"
	withDisk = "disks: [{name: data, emptyDisk: {sizeLimit: 16Mi}}], "
	// identity prints one line for each thing that a clone must have of its own.
	identity = `hostname; cat /etc/machine-id; cat /sys/class/net/e*/address; ip -4 -o address show scope global | awk '{print $4}'
cat /etc/dropbear/* /etc/ssh/ssh_host_ed25519_key.pub 2>/dev/null | md5sum; head -c 16 /dev/urandom | md5sum`
)

func (s space) vmCommand(args ...string) string {
	s.T.Helper()
	return s.Text(s.Run(append([]string{"vm"}, args...)...))
}

// differ fails unless each line of each identity differs from that of all the others.
func (s space) differ(identities ...string) {
	s.T.Helper()
	seen := map[string]bool{}
	for _, one := range identities {
		lines := strings.Split(one, "\n")
		if len(lines) != 6 {
			s.T.Fatalf("an identity is:\n%s", one)
		}
		for _, line := range lines {
			if seen[line] {
				s.T.Fatalf("%q is not unique among:\n%s", line, strings.Join(identities, "\n\n"))
			}
			seen[line] = true
		}
	}
}

func TestSnapshotCloneAndRestore(t *testing.T) {
	s := shared(t)
	host := s.host("a")
	s.vm(host, "dev", sleepy+withDisk)
	s.in("dev", remember+"tr -d - < /proc/sys/kernel/random/uuid > /etc/machine-id; "+counter)
	boot := s.bootID("dev")

	// A connection that is open lasts through the snapshot.
	open := make(chan string, 1)
	go func() {
		output, err := s.ssh("dev", "touch /run/open; until [ -e /run/go ]; do sleep 0.1; done; echo lasted")
		open <- fmt.Sprint(strings.TrimSpace(output), err)
	}()
	s.in("dev", "until [ -e /run/open ]; do sleep 0.1; done")
	s.Contains(s.vmCommand("snapshot", "dev", "one"), "memory and disks")
	s.in("dev", "touch /run/go")
	s.equal("the open connection", <-open, "lasted<nil>")
	sum := s.in("dev", recall)
	s.equal("the count", s.count("dev"), "42")
	s.in("dev", "echo later | tee /root/sample /mnt/sample > /run/sample; sync")
	later := s.in("dev", recall)
	s.hibernate("dev")
	s.vmCommand("snapshot", "dev", "two")
	s.AwaitField("instance/dev", ".status.host.state", "Hibernated")
	s.Contains(s.vmCommand("snapshots", "dev"), "dev/one", "dev/two")

	identities := []string{s.in("dev", identity)}
	for _, name := range []string{"copy", "other"} {
		s.vmCommand("clone", "dev/one", name, "--wait=false")
		identities = append(identities, s.in(name, "until [ $(ls /sys/class/net | wc -l) = 2 ]; do sleep 0.1; done; "+identity))
		s.equal("the clone's samples", s.in(name, recall), sum)
		s.equal("the clone's boot", s.bootID(name), boot)
		s.equal("the clone's count", s.count(name), "42")
	}
	s.differ(identities...)
	s.in("other", "echo other | tee /root/sample > /mnt/sample; sync")

	s.vmCommand("restore", "dev", "one")
	s.equal("the restored samples", s.in("dev", recall), sum)
	s.equal("the restored count", s.count("dev"), "42")
	s.vmCommand("restore", "dev", "two")
	s.equal("the later samples", s.in("dev", recall), later)

	// An old manifest restores nothing.
	s.in("dev", "touch /run/new")
	s.Kube("patch", "instance", "dev", "--type=merge", "-p",
		`{"spec":{"restore":{"snapshotRef":{"name":"dev.one"},"requestedAt":"2020-01-01T00:00:00Z"}}}`)
	s.AwaitReady("instance/dev", v1alpha1.ReasonRunning)
	s.in("dev", "test -e /run/new")

	// A snapshot outlives its machine, and a clone outlives its snapshot.
	s.Kube("delete", "instance", "dev", "other", "--cascade=foreground")
	s.vmCommand("clone", "dev/two", "last", "--wait=false")
	s.Kube("delete", "snapshots", "--all", "--timeout=2m")
	s.equal("the last clone's samples", s.in("last", recall), later)
	s.hibernate("copy")
	s.equal("the clone's samples", s.in("copy", recall), sum)
	name := s.in("copy", "hostname; cat /etc/machine-id /etc/dropbear/* | md5sum")
	s.vmCommand("restart", "copy")
	s.equal("the clone's identity after a boot", s.in("copy", "hostname; cat /etc/machine-id /etc/dropbear/* | md5sum"), name)
	s.Kube("delete", "instances", "--all", "--cascade=foreground")
	s.awaitClean(host)
}

func TestAGuestThatDoesNotListenIsClonedFromItsDisks(t *testing.T) {
	kit.Slow(t, "it boots twice, and sleeps")
	s := shared(t)
	host := s.host("a")
	s.vm(host, "dev", sleepy)
	original := s.in("dev", "echo kept > /root/note; echo 1 > /etc/machine-id; sync; "+identity)
	s.in("dev", deafen)
	s.vmCommand("snapshot", "dev", "one")
	s.Contains(s.vmCommand("clone", "dev/one", "copy"), "booted from its snapshot's disks", "does not listen")
	s.equal("the note", s.in("copy", "cat /root/note"), "kept")
	s.differ(original, s.in("copy", identity))

	// Its clock is then set by QEMU's agent.
	s.expectRightClock("dev", s.in)
}

// deafen ends the shell that listens to the host. The brackets keep the pattern from matching this command.
const deafen = `for loop in $(grep -l 'virtio-port[s]' /proc/[0-9]*/cmdline | cut -d/ -f3); do kill -9 -$loop; done; :`

func TestRestoresThatWouldLoseSomethingAreRefused(t *testing.T) {
	kit.Slow(t, "it boots a guest for refusals alone")
	s := shared(t)
	host := s.host("a")
	s.Object("Disk", "data", "resources: {storage: 16Mi}")
	s.vm(host, "dev", "disks: [{name: data, diskRef: {name: data}}]")
	s.in("dev", "true")
	s.vmCommand("snapshot", "dev", "one")
	_, err := s.Run("vm", "snapshot", "dev", "one")
	s.Refused(err, "already has a snapshot")

	s.vm(host, "dev", "")
	s.AwaitField("disk/data", ".status.instanceRef.name", "")
	s.in("dev", "touch /run/new")
	_, err = s.Run("vm", "restore", "dev", "one")
	s.Refused(err, "no longer has the Disk data")
	s.AwaitField("instance/dev", ".spec.restore", "")
	s.in("dev", "test -e /run/new")

	s.Object("Instance", "copy", "snapshotRef: {name: dev.one}, instanceTypeRef: {name: small}, disks: [{name: data, diskRef: {name: data}}]")
	s.AwaitReady("instance/copy", v1alpha1.ReasonSnapshotMismatch, "emptyDisk")
	s.Kube("delete", "instance", "copy")

	// A request that nobody waits for must not be done once the Disk is back.
	s.vmCommand("restore", "dev", "one", "--wait=false")
	s.AwaitReady("instance/dev", v1alpha1.ReasonSnapshotMismatch, "not tried again")
	s.Kube("patch", "instance/dev", "--type=merge", "-p", `{"spec": {"disks": [{"name": "data", "diskRef": {"name": "data"}}]}}`)
	s.AwaitField("instance/dev", ".status.disks[*].state", "Attached")
	s.in("dev", "test -e /run/new")
	s.vmCommand("restore", "dev", "one")
	s.in("dev", "test ! -e /run/new")

	s.Kube("create", "quota", "machines", "--hard=dormouse.dev/storage=300Mi")
	_, err = s.Run("vm", "snapshot", "dev", "two")
	s.Refused(err, "the quota machines has no room")
	s.Gone("dev.two", &v1alpha1.Snapshot{})
}

func TestManySnapshotsAndAnExport(t *testing.T) {
	kit.Slow(t, "it takes more snapshots than a root disk has layers")
	s := shared(t)
	host := s.host("a")
	s.vm(host, "dev", "")
	const count = 18
	for i := range count {
		s.in("dev", fmt.Sprintf("echo line-%d >> /root/lines; sync", i))
		s.vmCommand("snapshot", "dev", fmt.Sprint("s", i))
	}
	if layers, _ := filepath.Glob(s.folder(host, "dev") + "/layers/*"); len(layers) != 2 {
		t.Errorf("its layers are %v", layers)
	}
	const lines = "echo 1 > /proc/sys/vm/drop_caches; wc -l < /root/lines"
	s.equal("the lines", s.in("dev", lines), fmt.Sprint(count))
	s.vmCommand("restore", "dev", "s3")
	s.equal("the lines", s.in("dev", lines), "4")

	s.vm(host, "dev", "rootDiskSize: 192Mi")
	s.in("dev", "until [ $(blockdev --getsize64 /dev/vda) = 201326592 ]; do sleep 0.1; done")
	exported := filepath.Join(t.TempDir(), "root.img")
	_, err := s.Run("vm", "export", "dev", exported)
	s.Refused(err, "power to Off")
	s.vm(host, "dev", "rootDiskSize: 192Mi, power: 'Off'")
	s.AwaitField("instance/dev", ".status.host.state", "Stopped")
	s.vmCommand("export", "dev", exported)
	disk, err := os.ReadFile(exported)
	if text := string(disk); len(disk) != 192<<20 || !strings.Contains(text, "line-2\nline-3\n") || strings.Contains(text, "line-4") {
		t.Errorf("the export has %d bytes, or the wrong lines: %v", len(disk), err)
	}
}
