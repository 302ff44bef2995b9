//go:build linux

// Package vm tests machines with real QEMU, real guests and a real SSH server. Each test has hosts of its
// own, which are network namespaces with an agent and a runtime, under the chart's rights for a bare host.
package vm

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
	"dormouse.dev/dormouse/test/internal/sandbox"
)

var (
	rack                *kit.Rack
	controller, gateway *kit.Server
)

func TestMain(m *testing.M) {
	kit.Exit(setUpAndRun(context.Background(), m))
}

func setUpAndRun(ctx context.Context, m *testing.M) (int, error) {
	tools, err := kit.Prepare(ctx, kit.Nsenter)
	if err == nil && os.Geteuid() == 0 {
		_, err = kit.PrepareGuests(ctx)
	}
	flag.Parse()
	if err == nil && os.Geteuid() == 0 && !testing.Short() {
		err = prepareDebian(ctx)
	}
	if err != nil {
		return 1, err
	}
	sandbox.EnterWhole()
	plane, err := kit.StartPlane(ctx, tools, true, kit.MachinesOn)
	if err != nil {
		return 1, err
	}
	rack, err = kit.NewRack(ctx, plane)
	if err != nil {
		return 1, err
	}
	defer rack.Stop()
	var failures [3]error
	controller, failures[0] = plane.StartController(ctx)
	gateway, failures[1] = plane.StartGateway(ctx, "dormouse-gateway")
	failures[2] = kit.ApplyYAML(ctx, plane, "", instanceType("small", "128Mi")+"\n---\n"+instanceType("ordinary", "1Gi"))
	if err := errors.Join(failures[:]...); err != nil {
		return 1, err
	}
	if err := plane.OpenTunnels(ctx, gateway); err != nil {
		return 1, err
	}
	return kit.RunTier(m), nil
}

func instanceType(name, memory string) string {
	return "{apiVersion: dormouse.dev/v1alpha1, kind: InstanceType, metadata: {name: " + name +
		"}, capabilities: {cpu: 1, memory: " + memory + "}}"
}

type space struct{ *kit.Space }

func shared(t *testing.T) space {
	t.Parallel()
	return space{kit.NewSpace(t, rack.Access)}
}

// bareHost makes a host that is named after the test, and stops it afterwards.
func (s space) bareHost(suffix string) *kit.Host {
	s.T.Helper()
	host, err := rack.NewHost(s.Ctx, fmt.Sprintf("%.40s-%s", s.Name, suffix))
	s.Must(err)
	s.T.Cleanup(func() {
		if s.T.Failed() {
			state, _ := s.Kubectl(
				context.WithoutCancel(s.Ctx),
				"",
				"get",
				"-n",
				s.Name,
				"instances",
				"-o",
				`jsonpath={range .items[*]}{.metadata.name}: {.status.conditions[*].message} {.status.host}{"\n"}{end}`,
			)
			s.T.Log(state, host.Logs())
		}
		if host.Agent != nil {
			host.Agent.Stop()
		}
		if host.Runtime != nil {
			host.Runtime.Stop()
		}
		ids, _ := os.ReadDir(filepath.Join(host.Dir, "instances"))
		for _, id := range ids {
			if pid, err := kit.GuestProcess(id.Name()); err == nil {
				s.kill(pid)
			}
		}
	})
	return host
}

func (s space) host(suffix string, runtimeArgs ...string) *kit.Host {
	s.T.Helper()
	host := s.bareHost(suffix)
	s.Must(host.Start(s.Ctx, runtimeArgs...))
	return host
}

func (s space) kill(pid int) {
	process, err := os.FindProcess(pid)
	s.Must(errors.Join(err, process.Kill()))
}

// vm applies an Instance on host. Unless spec has them, it gets the small type and the small guest.
func (s space) vm(host *kit.Host, name, spec string) {
	s.T.Helper()
	for field, value := range map[string]string{
		"image":           "host:tiny",
		"instanceTypeRef": "{name: small}",
		"fleetRef":        "{name: " + host.Name + "}",
		"rootDiskSize":    "128Mi",
	} {
		if !strings.Contains(spec, field+":") {
			spec = field + ": " + value + ", " + spec
		}
	}
	s.Object(
		"Instance",
		name,
		fmt.Sprintf("allowFrom: [{cidr: 198.18.0.0/16}], sshKeys: [%q], %s", kit.AuthorizedKey, spec),
	)
}

// ssh runs a command over one connection through the gateway, with no retry.
func (s space) ssh(name, command string) (string, error) {
	return rack.SSH(s.Ctx, gateway, s.Key(name), command)
}

// in is ssh for a command that must succeed.
func (s space) in(name, command string) string {
	s.T.Helper()
	return s.Text(s.ssh(name, command))
}

func (s space) bootID(name string) string {
	s.T.Helper()
	return s.in(name, "cat /proc/sys/kernel/random/boot_id")
}

func (s space) id(name string) string {
	s.T.Helper()
	s.AwaitText("instance/"+name, ".status.id", "-")
	return s.Text(s.Field("instance/"+name, ".status.id"))
}

func (s space) folder(host *kit.Host, name string) string {
	return filepath.Join(host.Dir, "instances", s.id(name))
}

func (s space) hibernate(name string) {
	s.T.Helper()
	s.Text(s.Run("sleep", name))
	s.AwaitField("instance/"+name, ".status.host.state", string(v1alpha1.HostHibernated))
	if pid, err := kit.GuestProcess(s.id(name)); err == nil {
		s.T.Fatalf("%s sleeps, and still has the process %d", name, pid)
	}
}

// awaitClean waits until host has no trace of any machine.
func (s space) awaitClean(host *kit.Host, ids ...string) {
	s.T.Helper()
	s.Eventually(func() error {
		for _, id := range ids {
			if pid, err := kit.GuestProcess(id); err == nil {
				return fmt.Errorf("the process %d is left", pid)
			}
		}
		for _, pattern := range []string{"instances/*", "disks/*", "snapshots/*", "networks/*", "cache/*.staged"} {
			if left, _ := filepath.Glob(filepath.Join(host.Dir, pattern)); len(left) > 0 {
				return fmt.Errorf("%v is left", left)
			}
		}
		return host.Network.Do(func() error {
			if links, err := net.Interfaces(); err != nil || len(links) != 2 {
				return fmt.Errorf("the links are %v, %w", links, err)
			}
			return nil
		})
	})
}

const sleepy = "sleep: {after: 1h}, "
