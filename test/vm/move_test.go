//go:build linux

package vm

import (
	"context"
	"fmt"
	"syscall"
	"testing"
	"time"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
)

// pool returns two hosts that only this test's machines are scheduled to, and the spec that keeps its machines on them.
func (s space) pool() (a, b *kit.Host, spec string) {
	a, b = s.host("a"), s.host("b")
	s.Kube("label", "fleet", a.Name, b.Name, "pool="+s.Name)
	return a, b, "fleetSelector: {pool: " + s.Name + "}, "
}

func TestMemoryLastsThroughACloneSleepsAndMoves(t *testing.T) {
	s := shared(t)
	a, b, inPool := s.pool()
	s.vm(a, "dev", sleepy+withDisk+inPool)
	sum := s.in("dev", remember+recall)
	s.vmCommand("snapshot", "dev", "one")
	s.vmCommand("clone", "dev/one", "copy")
	for range 2 {
		s.hibernate("copy")
		s.equal("the samples after a sleep", s.in("copy", recall), sum)
	}
	s.hibernate("copy")
	_, err := s.Run("vm", "move", "copy", "nowhere")
	s.Refused(err, "is not nowhere")
	s.vmCommand("move", "copy", b.Name)
	s.AwaitField("instance/copy", ".status.host.state} {.spec.fleetRef", "Hibernated ")
	s.equal("the samples after a move", s.in("copy", recall), sum)

	// A machine that runs moves too, and its snapshot follows it.
	s.Text(s.Run("fleet", "cordon", a.Name))
	s.Kube("patch", "fleet", a.Name, "--type=merge", "-p", `{"spec":{"empty":true}}`)
	s.AwaitText("instance/dev", `.status.conditions[?(@.type=="Moving")].message`, "pinned there")
	s.Kube("patch", "instance", "dev", "--type=merge", "-p", `{"spec":{"fleetRef":null}}`)
	s.Contains(s.Text(s.Run("fleet", "drain", "--empty", a.Name)), "is empty")
	s.awaitClean(a)
	s.equal("the samples after a drain", s.in("dev", recall), sum)
	s.in("dev", "echo later | tee /root/sample > /mnt/sample")
	s.vmCommand("restore", "dev", "one")
	s.equal("the restored samples", s.in("dev", recall), sum)
}

func TestADiskMovesByItself(t *testing.T) {
	kit.Slow(t, "it boots a guest on each of two hosts")
	s := shared(t)
	a, b, _ := s.pool()
	const data = "disks: [{name: data, diskRef: {name: data}}]"
	s.Object("Disk", "data", "resources: {storage: 16Mi}")
	s.vm(a, "first", data)
	s.in("first", awaitDisk("oda")+"echo moved > $disk; sync")
	s.Kube("delete", "instance", "first")
	s.Object("Disk", "data", "resources: {storage: 16Mi}, fleetRef: {name: "+b.Name+"}")
	s.AwaitField("disk/data", ".status.fleet} {.status.move", b.Name+" ")
	s.awaitClean(a)
	s.vm(b, "second", data)
	s.equal("the data", s.in("second", awaitDisk("oda")+"head -n 1 $disk"), "moved")
}

func TestAMoveThatFailsLeavesTheMachineWhereItWas(t *testing.T) {
	kit.Slow(t, "it needs two hosts")
	s := shared(t)
	a, b := s.host("a"), s.bareHost("b")
	s.smallDisk(b, "256m")
	s.Must(b.Start(s.Ctx, "--storage=1Gi"))
	s.fill(b, 20<<20)
	s.vm(a, "dev", withDisk)
	sum := s.in("dev", remember+recall)
	_, err := s.Run("vm", "move", "dev", b.Name)
	s.Refused(err, "it stays on "+a.Name)
	s.AwaitField("instance/dev", ".status.fleet} {.status.move", a.Name+" ")
	s.awaitClean(b)
	s.equal("the samples", s.in("dev", recall), sum)
}

// crashAt calls crash the moment that a file matches pattern, and reports on the channel whether it did so before ctx ended.
func crashAt(ctx context.Context, crash func() error, folder, pattern string) <-chan bool {
	crashed := make(chan bool, 1)
	go func() {
		for ctx.Err() == nil && !exists(folder, pattern) {
			time.Sleep(100 * time.Microsecond)
		}
		crashed <- ctx.Err() == nil && crash() == nil
	}()
	return crashed
}

// runtimeOf returns a crash of the host's runtime. That is started anew, because its supervisor would give up on so many.
func runtimeOf(host *kit.Host) func() error {
	return func() error {
		err := syscall.Kill(host.Runtime.PID(), syscall.SIGKILL)
		host.Runtime.Stop()
		host.StartRuntime("--accelerator=tcg")
		return err
	}
}

func TestTheRuntimeIsKilledAtEachStep(t *testing.T) {
	kit.Slow(t, "it repeats each step until a kill has hit it")
	s := shared(t)
	a, b, inPool := s.pool()
	s.vm(a, "dev", withDisk+inPool)
	sum := s.in("dev", remember+recall)
	boot := s.bootID("dev")
	// during repeats step until there has been a crash in it, since some files exist for less than a millisecond.
	round := 0
	during := func(crash func() error, host *kit.Host, pattern string, step func(name string)) {
		t.Helper()
		for range 10 {
			round++
			ctx, cancel := context.WithCancel(s.Ctx)
			killed := crashAt(ctx, crash, host.Dir, pattern)
			step(fmt.Sprint("r", round))
			cancel()
			if <-killed {
				return
			}
		}
		t.Fatalf("%s was never seen", pattern)
	}
	check := func(name string) {
		t.Helper()
		s.AwaitField("instance/"+name, ".status.host.state", "Running")
		s.equal("the samples", s.in(name, recall), sum)
		s.equal("the boot", s.bootID(name), boot)
	}

	last := ""
	for _, pattern := range []string{"instances/*/ram.staged", "instances/*/memory.json", "snapshots/*.staged", "instances/*/root.staged"} {
		during(runtimeOf(a), a, pattern, func(name string) {
			s.vmCommand("snapshot", "dev", name)
			check("dev")
			last = name
		})
	}
	for _, pattern := range []string{"instances/*/incoming.staged", "instances/*/incoming", "instances/*/memory.json"} {
		during(runtimeOf(a), a, pattern, func(string) {
			s.in("dev", "echo later | tee /root/sample /mnt/sample > /run/sample; sync")
			s.vmCommand("restore", "dev", last)
			check("dev")
		})
	}
	for _, pattern := range []string{"instances/*.staged", "instances/*/incoming", "instances/*/shell.out"} {
		folder := s.folder(a, "dev")
		if pattern == "instances/*/shell.out" {
			// Only the clone's is to be seen. That is made just before its guest runs.
			s.Must(syscall.Unlink(folder + "/shell.out"))
		}
		during(runtimeOf(a), a, pattern, func(name string) {
			s.vmCommand("clone", "dev/"+last, name, "--wait=false")
			check(name)
			s.equal("the clone's name", s.in(name, "hostname"), name)
			s.Kube("delete", "instance", name, "--cascade=foreground")
		})
	}
	s.Kube("delete", "snapshots", "--all")

	// Each case moves it from a to b, and then back in peace.
	for _, c := range []struct {
		crash   func() error
		host    *kit.Host
		pattern string
	}{
		{runtimeOf(a), b, "disks/arrival*/ram.staged"},
		{runtimeOf(b), b, "disks/arrival*/ram.staged"},
		{runtimeOf(b), b, "instances/*/instance.json"},
		{func() error { return syscall.Kill(b.Agent.PID(), syscall.SIGKILL) }, b, "instances/*/instance.json"},
		{runtimeOf(a), a, "instances/*.staged"},
	} {
		during(c.crash, c.host, c.pattern, func(string) {
			// This move may fail, and is then withdrawn.
			_, _ = s.Run("vm", "move", "dev", b.Name)
			s.AwaitField("instance/dev", ".status.move", "")
			check("dev")
			for _, host := range []*kit.Host{a, b} {
				s.AwaitField("fleet/"+host.Name, ".status.state", string(v1alpha1.FleetReady))
				if host.Name != s.Text(s.Field("instance/dev", ".status.fleet")) {
					s.awaitClean(host)
				}
			}
			s.vmCommand("move", "dev", a.Name)
			check("dev")
		})
	}
}
