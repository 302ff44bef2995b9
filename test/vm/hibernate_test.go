//go:build linux

package vm

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/api/runtime/v1/conformance"
	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
)

func TestQEMUConforms(t *testing.T) {
	s := shared(t)
	host := s.host("a")
	host.Agent.Stop()
	conformance.Run(t, host.Client, conformance.Guest{Image: "host:tiny", MemoryBytes: 128 << 20, Port: 22, Patience: kit.Timeout})
	s.awaitClean(host)
}

// counter counts in a shell's own variable, each time that it is signalled.
const counter = `setsid sh -c 'n=41; trap "echo \$((n+=1)) > /run/count" USR1; echo $$ > /run/pid; while :; do sleep 1000 & wait; done' </dev/null >/dev/null 2>&1 &
until [ -s /run/pid ]; do sleep 0.1; done`

func (s space) count(name string) string {
	s.T.Helper()
	return s.in(name, "rm -f /run/count; kill -USR1 $(cat /run/pid) || exit; until [ -s /run/count ]; do sleep 0.1; done; cat /run/count")
}

func (s space) equal(what, got, want string) {
	s.T.Helper()
	if got != want {
		s.T.Fatalf("%s is %q, want %q", what, got, want)
	}
}

func TestAProgramSurvivesHibernation(t *testing.T) {
	s := shared(t)
	host := s.host("a")
	s.vm(host, "box", "sleep: {after: 2s}")
	s.in("box", counter)
	s.equal("the count", s.count("box"), "42")
	s.AwaitField("instance/box", ".status.state", "Asleep")
	s.AwaitText("instance/box", ".status.why", "on disk")
	if _, err := kit.GuestProcess(s.id("box")); err == nil {
		t.Fatal("it sleeps, and has a process")
	}

	// The guest's clock would be behind by at least this much.
	const asleep = 8 * time.Second
	s.vm(host, "box", sleepy+"disks: [{name: late, emptyDisk: {sizeLimit: 8Mi}}]")
	s.Throughout(asleep, s.FieldIs("instance/box", ".status.host.state", "Hibernated"))
	before := time.Now()
	clock, _ := strconv.ParseInt(s.in("box", "date +%s"), 10, 64)
	if clock < before.Add(-asleep/2).Unix() || clock > time.Now().Unix()+1 {
		t.Errorf("the guest's clock says %s at %s", time.Unix(clock, 0), before)
	}
	s.equal("the count", s.count("box"), "43")
	s.AwaitField("instance/box", ".status.disks[0].state", "Attached")
	s.in("box", awaitDisk("oda"))
	s.AwaitReady("instance/box", v1alpha1.ReasonRunning)

	pid, err := kit.GuestProcess(s.id("box"))
	s.Must(err)
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	s.Contains(s.Text(string(status), err), "Uid:\t1900000000\t1900000000", "CapEff:\t0000000000000000", "Seccomp:\t2")

	id := s.id("box")
	s.Kube("delete", "instance", "box", "--cascade=foreground", "--timeout=1m")
	s.awaitClean(host, id)
}

func TestStateThatCannotBeRestoredCostsOnlyTheMemory(t *testing.T) {
	s := shared(t)
	host := s.host("a")
	s.vm(host, "box", sleepy)
	s.in("box", "echo kept > /root/note; sync")
	for _, c := range []struct {
		says   string
		damage func(folder string)
	}{
		{"damaged", func(folder string) {
			memory, err := os.OpenFile(filepath.Join(folder, "memory"), os.O_WRONLY, 0)
			s.Must(err)
			_, err = memory.WriteAt([]byte("rot"), 5<<20)
			s.Must(errors.Join(err, memory.Close()))
		}},
		// This is how a newer QEMU that has dropped the machine refuses it.
		{"unsupported machine", func(folder string) {
			host.Runtime.Stop()
			boot, err := os.ReadFile(filepath.Join(folder, "boot.json"))
			s.Must(errors.Join(
				err,
				os.WriteFile(
					filepath.Join(folder, "boot.json"),
					[]byte(strings.Replace(string(boot), "i440fx-7.2", "i440fx-0.1", 1)),
					0o600,
				),
			))
			host.StartRuntime()
			_, err = host.Client.Status(s.Ctx, &runtimev1.StatusRequest{})
			s.Must(err)
		}},
	} {
		boot := s.bootID("box")
		s.hibernate("box")
		c.damage(s.folder(host, "box"))
		s.equal("the note", s.in("box", "cat /root/note"), "kept")
		s.AwaitReady("instance/box", v1alpha1.ReasonMemoryLost, "booted from its disks", c.says)
		if s.bootID("box") == boot {
			t.Fatal("it is the same boot")
		}
	}
}

func TestAFullDiskLeavesTheGuestRunning(t *testing.T) {
	s := shared(t)
	host := s.bareHost("a")
	s.Must(syscall.Mount("small", host.Dir, "tmpfs", 0, "size=256m"))
	s.Must(host.Start(s.Ctx))
	s.vm(host, "box", sleepy)
	boot := s.bootID("box")
	var space syscall.Statfs_t
	filler := filepath.Join(host.Dir, "filler")
	s.Must(errors.Join(syscall.Statfs(host.Dir, &space), os.WriteFile(filler, make([]byte, int64(space.Bavail)*space.Bsize-8<<20), 0o600)))

	s.Text(s.Run("sleep", "box", "--wait=false"))
	s.AwaitReady("instance/box", v1alpha1.ReasonHibernationFailed, "keeps running", "free space")
	s.equal("the boot", s.bootID("box"), boot)
	s.Must(os.Remove(filler))
	s.AwaitReady("instance/box", v1alpha1.ReasonRunning)
	s.hibernate("box")
	s.equal("the boot", s.bootID("box"), boot)
}

func TestKills(t *testing.T) {
	s := shared(t)
	host := s.host("a")
	s.vm(host, "box", sleepy)
	s.in("box", counter+"; echo kept > /root/note; sync")
	folder := s.folder(host, "box")

	s.kill(host.Agent.PID())
	s.equal("the count after the agent's death", s.count("box"), "42")

	// The staged file exists only during a save, and the runtime is frozen to be sure that it dies in one.
	for runtime, caught := host.Runtime.PID(), false; !caught; {
		s.Text(s.Run("sleep", "box", "--wait=false"))
		exists := func(name string) bool { _, err := os.Stat(filepath.Join(folder, name)); return err == nil }
		for !exists("memory.staged") && !exists("memory.json") {
			time.Sleep(time.Millisecond)
		}
		s.Must(syscall.Kill(runtime, syscall.SIGSTOP))
		caught = exists("memory.staged")
		if caught {
			s.kill(runtime)
		} else {
			s.Must(syscall.Kill(runtime, syscall.SIGCONT))
			s.in("box", "true")
		}
	}
	s.AwaitField("instance/box", ".status.state", "Asleep")
	s.equal("the count after the runtime's death", s.count("box"), "43")

	pid, err := kit.GuestProcess(s.id("box"))
	s.Must(err)
	s.kill(pid)
	s.AwaitReady("instance/box", v1alpha1.ReasonMemoryLost, "booted again")
	s.equal("the note after QEMU's death", s.in("box", "cat /root/note"), "kept")

	// Its object goes while no agent looks.
	id := s.id("box")
	host.Agent.Stop()
	s.Kube("delete", "instance", "box", "--wait=false")
	s.AwaitReady("instance/box", v1alpha1.ReasonDeleting, "waiting for the Fleet")
	s.Kube("patch", "instance", "box", "--type=merge", "-p", `{"metadata":{"finalizers":null}}`)
	s.Must(host.StartAgent(s.Ctx, "--keep-orphans=3s"))
	s.awaitClean(host, id)
}

func TestPowerOffAndDrain(t *testing.T) {
	s := shared(t)
	host := s.host("a")
	s.vm(host, "box", "power: 'Off'")
	s.AwaitField("instance/box", ".status.host.state", "Stopped")
	log := filepath.Join(s.folder(host, "box"), "console.log")
	if said, err := os.ReadFile(log); err != nil || len(said) > 0 {
		t.Fatalf("it was created off, and printed %q, %v", said, err)
	}

	s.vm(host, "box", "power: 'On'")
	s.AwaitField("instance/box", ".status.host.state", "Running")
	boot := s.bootID("box")
	s.Contains(s.Text(s.Run("fleet", "drain", host.Name)), "drained")
	s.AwaitField("instance/box", ".status.host.state", "Hibernated")
	s.vm(host, "new", "")
	s.AwaitReady("instance/new", v1alpha1.ReasonUnschedulable, "is cordoned")
	s.Kube("delete", "instance", "new")
	s.Text(s.Run("fleet", "uncordon", host.Name))
	s.AwaitField("instance/box", ".status.state", "Running")
	s.equal("the boot", s.bootID("box"), boot)

	// Nothing syncs this but a shutdown that the guest takes part in.
	s.in("box", "echo kept > /root/note")
	s.vm(host, "box", "power: 'Off', shutdownTimeout: 10m")
	s.AwaitField("instance/box", ".status.host.state", "Stopped")
	s.vm(host, "box", "power: 'On'")
	s.AwaitField("instance/box", ".status.state", "Running")
	s.equal("the note", s.in("box", "cat /root/note; rm /etc/acpi/PWRF/*"), "kept")
	s.vm(host, "box", "power: 'Off', shutdownTimeout: 2s")
	s.AwaitField("instance/box", ".status.host.state", "Stopped")
}
