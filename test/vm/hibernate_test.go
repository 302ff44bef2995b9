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
	// This is the score of a pod that requests little.
	s.Must(os.WriteFile(fmt.Sprintf("/proc/%d/oom_score_adj", host.Runtime.PID()), []byte("999"), 0))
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
	score, err := os.ReadFile(fmt.Sprintf("/proc/%d/oom_score_adj", pid))
	s.equal("its OOM score", strings.TrimSpace(s.Text(string(score), err)), "0")

	id := s.id("box")
	s.Kube("delete", "instance", "box", "--cascade=foreground", "--timeout=1m")
	s.awaitClean(host, id)
}

func TestDamagedStateCostsOnlyTheMemory(t *testing.T) {
	kit.Slow(t, "it boots three times")
	s := shared(t)
	host := s.host("a")
	s.vm(host, "box", sleepy)
	s.in("box", "echo kept > /root/note; sync")
	for _, name := range []string{"memory", "ram"} {
		boot := s.bootID("box")
		s.hibernate("box")
		file, err := os.OpenFile(filepath.Join(s.folder(host, "box"), name), os.O_WRONLY, 0)
		s.Must(err)
		_, err = file.WriteAt([]byte("rot"), 0x7100)
		s.Must(errors.Join(err, file.Close()))
		s.Text(s.Run("wake", "box", "--for=1m", "--wait=false"))
		s.AwaitReady("instance/box", v1alpha1.ReasonMemoryLost, "booted from its disks", map[string]string{
			"memory": "the file is damaged", "ram": "turned out to be damaged",
		}[name])
		s.equal("the note", s.in("box", "cat /root/note"), "kept")
		if s.bootID("box") == boot {
			t.Fatal("it is the same boot")
		}
	}
}

// editBoot changes a sleeping machine's record, to stand for a change of its host.
func (s space) editBoot(host *kit.Host, name, old, replacement string) {
	host.Runtime.Stop()
	path := filepath.Join(s.folder(host, name), "boot.json")
	boot, err := os.ReadFile(path)
	s.Contains(string(boot), old)
	s.Must(errors.Join(err, os.WriteFile(path, []byte(strings.Replace(string(boot), old, replacement, 1)), 0o600)))
	host.StartRuntime()
	_, err = host.Client.Status(s.Ctx, &runtimev1.StatusRequest{})
	s.Must(err)
}

func TestMemoryThatTheHostCannotLoadIsKept(t *testing.T) {
	kit.Slow(t, "it restarts the runtime five times")
	s := shared(t)
	host := s.host("a")
	s.vm(host, "box", "suspend: false")
	s.in("box", counter)
	suspend := func(old, replacement string) {
		s.vm(host, "box", "suspend: true")
		s.AwaitField("instance/box", ".status.host.state", "Hibernated")
		s.editBoot(host, "box", old, replacement)
		s.vm(host, "box", "suspend: false")
	}
	for i, c := range []struct{ old, replacement, says string }{
		// This is how a newer QEMU that has dropped the machine refuses it.
		{"i440fx-7.2", "i440fx-0.1", "unsupported machine"},
		{`"cpuFeatures":[`, `"cpuFeatures":["avx512f",`, "avx512f"},
	} {
		suspend(c.old, c.replacement)
		s.AwaitReady("instance/box", v1alpha1.ReasonMemoryNotLoadable, "is kept", "It needs QEMU", "vm restart", c.says)
		s.editBoot(host, "box", c.replacement, c.old)
		s.AwaitReady("instance/box", v1alpha1.ReasonRunning)
		s.equal("the count", s.count("box"), fmt.Sprint(42+i))
	}

	boot := s.bootID("box")
	suspend("i440fx-7.2", "i440fx-0.1")
	s.AwaitReady("instance/box", v1alpha1.ReasonMemoryNotLoadable)
	s.Text(s.Run("vm", "restart", "box"))
	if s.bootID("box") == boot {
		t.Fatal("it is the same boot")
	}
}

func TestAWakeInterruptsASave(t *testing.T) {
	kit.Slow(t, "it needs a large guest")
	s := shared(t)
	host := s.host("a")
	s.vm(host, "box", sleepy+"instanceTypeRef: {name: ordinary}")
	s.in("box", counter)
	pid, err := kit.GuestProcess(s.id("box"))
	s.Must(err)
	folder := s.folder(host, "box")
	s.Text(s.Run("sleep", "box", "--wait=false"))
	for !exists(folder, "ram.staged") && !exists(folder, "memory.json") {
		time.Sleep(time.Millisecond)
	}
	// A stopped QEMU makes the save last for as long as the test needs.
	if syscall.Kill(pid, syscall.SIGSTOP) != nil || exists(folder, "memory.json") {
		t.Skip("the save was over before it could be caught")
	}
	s.Text(s.Run("wake", "box", "--wait=false"))
	s.AwaitField("instance/box", ".status.assignment.power", "On")
	s.AwaitField("instance/box", ".status.host.observedRevision", s.Text(s.Field("instance/box", ".status.assignment.revision")))
	s.Must(syscall.Kill(pid, syscall.SIGCONT))
	s.equal("the count", s.count("box"), "42")
	if after, err := kit.GuestProcess(s.id("box")); after != pid {
		t.Errorf("its process is %d, and was %d: %v", after, pid, err)
	}
}

func exists(folder, pattern string) bool {
	found, _ := filepath.Glob(filepath.Join(folder, pattern))
	return len(found) > 0
}

func TestAHostThatShutsDownSavesItsGuests(t *testing.T) {
	kit.Slow(t, "it boots a guest for one rare case")
	s := shared(t)
	host := s.bareHost("a")
	programs := t.TempDir()
	s.Must(os.WriteFile(programs+"/systemctl", []byte("#!/bin/sh\necho stopping\nexit 1\n"), 0o755))
	host.FirstOnPath = programs
	s.Must(host.Start(s.Ctx))
	s.vm(host, "box", "")
	s.in("box", counter)
	pid, err := kit.GuestProcess(s.id("box"))
	s.Must(errors.Join(err, syscall.Kill(host.Runtime.PID(), syscall.SIGTERM)))
	// The runtime is started again once it has ended, as it would be after the host's boot.
	s.Eventually(func() error {
		if now, err := kit.GuestProcess(s.id("box")); err != nil || now == pid {
			return errors.Join(err, errors.New("the guest is not in a new process"))
		}
		return nil
	})
	s.equal("the count", s.count("box"), "42")
}

// smallDisk gives the host a file system of its own.
func (s space) smallDisk(host *kit.Host, size string) {
	s.Must(syscall.Mount("small", host.Dir, "tmpfs", 0, "size="+size))
}

// fill takes all of the host's free space but left, with a file whose path it returns.
func (s space) fill(host *kit.Host, left int64) string {
	var space syscall.Statfs_t
	filler := filepath.Join(host.Dir, "filler")
	s.Must(syscall.Statfs(host.Dir, &space))
	s.Must(os.WriteFile(filler, make([]byte, int64(space.Bavail)*space.Bsize-left), 0o600))
	return filler
}

func TestAFullDiskLeavesTheGuestRunning(t *testing.T) {
	s := shared(t)
	host := s.bareHost("a")
	s.smallDisk(host, "256m")
	s.Must(host.Start(s.Ctx, "--storage=1Gi"))
	s.vm(host, "box", sleepy)
	boot := s.bootID("box")
	filler := s.fill(host, 8<<20)

	s.Text(s.Run("sleep", "box", "--wait=false"))
	s.AwaitReady("instance/box", v1alpha1.ReasonHibernationFailed, "keeps running", "free space")
	s.equal("the boot", s.bootID("box"), boot)
	s.Must(os.Remove(filler))
	s.AwaitReady("instance/box", v1alpha1.ReasonRunning)
	s.hibernate("box")
	s.equal("the boot", s.bootID("box"), boot)

	// Its memory is now mapped from a file, and it touches pages that it never has before.
	filler = s.fill(host, 0)
	s.in("box", "dd if=/dev/zero of=/run/fresh bs=1M count=32")
	_, err := s.Run("vm", "snapshot", "box", "one")
	s.Refused(err, "too little free space")
	s.in("box", "setsid sh -c 'dd if=/run/fresh bs=1M count=8 | tr \"\\\\0\" x > /root/big; sync' </dev/null >/dev/null 2>&1 &")
	s.AwaitReady("instance/box", v1alpha1.ReasonHostDiskFull, "paused")
	s.Must(os.Remove(filler))
	s.AwaitReady("instance/box", v1alpha1.ReasonRunning)
	s.in("box", "until [ $(wc -c < /root/big) = 8388608 ]; do sleep 0.1; done")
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
		for !exists(folder, "memory.staged") && !exists(folder, "memory.json") {
			time.Sleep(time.Millisecond)
		}
		s.Must(syscall.Kill(runtime, syscall.SIGSTOP))
		caught = exists(folder, "memory.staged")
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
