//go:build linux

// Package local tests the local cluster and the demo, through the command line as a user would.
package local

import (
	"context"
	"errors"
	"io/fs"
	"log"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/localcluster"
	"dormouse.dev/dormouse/internal/packaging/programs"
	"dormouse.dev/dormouse/test/internal/kit"
	"dormouse.dev/dormouse/test/internal/sandbox"
)

var tools *kit.Tools

func TestMain(m *testing.M) {
	if os.Geteuid() != 0 {
		sandbox.Skip("the tests of the local cluster run pods, which needs root")
	}
	var err error
	tools, err = kit.Prepare(context.Background(), kit.Registry)
	if err != nil {
		log.Fatal(err)
	}
	kit.Exit(m.Run(), nil)
}

// hostState describes everything of the host's that a cluster could leave changed.
func hostState(t *testing.T) (state []string) {
	t.Helper()
	for _, name := range []string{
		"sys/vm/overcommit_memory", "sys/vm/panic_on_oom", "sys/kernel/panic", "sys/kernel/panic_on_oops", "sys/kernel/hostname",
		"sys/kernel/keys/root_maxkeys", "sys/kernel/keys/root_maxbytes", "sys/net/ipv4/ip_forward", "sys/net/ipv4/conf/all/route_localnet",
		"sys/net/netfilter/nf_conntrack_max", "self/mounts", "net/route", "swaps",
	} {
		value, _ := os.ReadFile("/proc/" + name)
		state = append(state, name+": "+string(value))
	}
	interfaces, err := net.Interfaces()
	for _, found := range interfaces {
		state = append(state, "interface "+found.Name)
	}
	err = errors.Join(err, filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, _ error) error {
		if entry != nil && (strings.HasPrefix(entry.Name(), "dormouse") || strings.HasPrefix(entry.Name(), "kubepods")) {
			state = append(state, "cgroup "+path)
		}
		return nil
	}))
	if err != nil {
		t.Fatal(err)
	}
	programs, _ := filepath.Glob("/proc/[0-9]*/exe")
	for _, link := range programs {
		program, _ := os.Readlink(link)
		name := filepath.Base(program)
		if strings.HasPrefix(name, "kube") ||
			strings.HasPrefix(name, "containerd") ||
			slices.Contains([]string{"dormouse", "etcd", "coredns", "slirp4netns", "traefik", "pause", "workload", "qemu-system-x86_64"}, name) {
			state = append(state, "process "+link+" "+program)
		}
	}
	for _, pattern := range []string{
		"/var/lib/kubelet",
		"/var/lib/cni",
		"/var/lib/dormouse",
		"/run/dormouse*",
		"/var/lib/containerd",
		"/var/log/pods",
		"/run/containerd",
		"/opt/*",
		"/etc/cni",
		"/usr/libexec/kubernetes",
		"/var/tmp/dormouse-demo-*",
	} {
		paths, _ := filepath.Glob(pattern)
		state = append(state, paths...)
	}
	return state
}

func wantHostAsBefore(t *testing.T, before []string) {
	t.Helper()
	err := kit.Eventually(t.Context(), kit.Timeout, func() error {
		if diff := cmp.Diff(before, hostState(t)); diff != "" {
			return errors.New(diff)
		}
		return nil
	})
	if err != nil {
		t.Fatalf("the host has changed:\n%v", err)
	}
}

func TestDemos(t *testing.T) {
	for command, story := range map[string]string{
		"demo":           `hello   Running.*200 in.*hello   Asleep    unused for 5s, 0 pods.*200 in [0-9.]+m?s \(woke application/hello\)`,
		"demo namespace": `db #1.*Will sleep.*shop   Asleep .* 0 pods.*GET http://shop.localhost.* 200 in .*db #2.*shop   Running .* 5 pods`,
		"demo doze":      `visit 1:.*Dozing +1 pod, holding .* freeing .*visit 2:.*Dozing .*visit 3:.*Asleep +no pod.*visit 1:`,
		"demo devenv":    `mine ready.*created.*mine   Asleep .* 0 pods.*get configmap .* configmap/note-`,
		"demo preview":   `412 opened.*reported pr-412: success, with no public address.*Asleep +db Asleep, api Asleep, web Asleep.*200 in.*db Running, api Running, web Running.*412 closed.*pr-412 deleted`,
		"demo vm":        `started a counter, pid \d+.*box   Asleep.*on disk.*pid \d+ is still counting, now at \d+ \(woke it`,
	} {
		// Each demo starts a cluster of its own.
		if testing.Short() && command != "demo namespace" {
			continue
		}
		before := hostState(t)
		said, err := kit.Output(exec.CommandContext(t.Context(), tools.Dormouse, strings.Fields(command)...))
		if err != nil || !regexp.MustCompile(`(?s)local cluster ready.*dormouse installed.*`+story).MatchString(said) {
			t.Errorf("%s said %v:\n%s", command, err, said)
		}
		t.Log(said)
		wantHostAsBefore(t, before)
	}
}

// The image goes to a private registry on the host and is pulled back, which is the way of a cluster that is not local.
func TestStateSurvivesAndTheHostIsLeftAsItWas(t *testing.T) {
	kit.Slow(t, "it starts a cluster twice")
	before := hostState(t)
	cluster, err := kit.StartClusterWithSwap(t.Context(), tools, localcluster.MinSwap)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cluster.Stop() })
	s := &kit.Space{Access: cluster.Access, T: t, Ctx: t.Context(), Name: "default"}

	registry := startRegistry(s, cluster)
	pushed := strings.TrimSpace(s.Text(s.CLI(s.Ctx, "image", "push", registry.fromHost+"/dormouse")))
	s.Kube("create", "namespace", kit.System)
	registry.createSecret(s, kit.System)
	s.Text(s.CLI(s.Ctx, "install", "--set=imagePullSecrets[0].name=pull",
		"--image", strings.Replace(pushed, registry.fromHost, registry.fromCluster, 1)))
	registry.checkModulePull(s)
	archive := filepath.Join(t.TempDir(), "dormouse.tar")
	saved := s.Text(s.CLI(s.Ctx, "image", "save", archive))
	s.Contains(s.Text(s.CLI(s.Ctx, "image", "load", archive)), saved)

	// Offline, a pod has no way out.
	isolated, err := cluster.NewClient(s.Ctx, s.Name, nil)
	s.Must(err)
	_, err = isolated.Get(s.Ctx, strings.Replace(registry.fromHost, "127.0.0.1", "10.89.1.2", 1))
	s.Refused(err, "unreachable")

	call := func(url string) (answer string) {
		from, err := cluster.NewClient(s.Ctx, s.Name, nil)
		s.Must(err)
		s.Eventually(func() (err error) { answer, err = from.Get(s.Ctx, url); return err })
		return answer
	}
	s.App("db", "image: IMAGE, port: 8080, sleep: {after: 1h}, storage: {mountPath: /data, size: 1Gi}")
	call("db:8080/write?file=/data/note&text=kept")
	s.Text(s.Run("sleep", "db"))

	s.Contains(s.Text(s.CLI(s.Ctx, "down", "--dir", string(cluster.Dir))), "stopped")
	wantHostAsBefore(t, before)
	s.Must(cluster.Up(s.Ctx, tools))
	s.StaysIn("db", v1alpha1.StateAsleep, time.Second)
	s.Contains(call("db:8080/read?file=/data/note"), "kept")

	supervisor, err := localcluster.SupervisorPID(cluster.Dir)
	s.Must(err)
	s.Must(syscall.Kill(supervisor, syscall.SIGKILL))
	wantHostAsBefore(t, before)
}

func TestWithoutRoot(t *testing.T) {
	const nobody = 65534
	home, err := os.MkdirTemp("/var/tmp", "dormouse-user-")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(home) })
	s := &kit.Space{T: t, Ctx: t.Context()}
	// The user cannot read root's cache, so they get the programs on their PATH, where there is no sudo.
	paths := []string{tools.Dormouse}
	for _, program := range programs.ControlPlane {
		paths = append(paths, tools.Path(program))
	}
	s.Text(kit.Output(exec.CommandContext(s.Ctx, "cp", append(paths, home)...)))
	s.Must(os.Chown(home, nobody, nobody))
	searched := home
	run := func(program string, args ...string) (string, error) {
		cmd := exec.CommandContext(context.WithoutCancel(s.Ctx), filepath.Join(home, program), args...)
		cmd.Dir = home
		cmd.Env = []string{"HOME=" + home, "PATH=" + searched, "KUBECONFIG=" + home + "/.local/state/dormouse/kubeconfig"}
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
		return kit.Output(cmd)
	}

	_, err = run("dormouse", "demo")
	s.Refused(err, "needs root", "--control-plane-only", "dormouse install")
	_, err = run("dormouse", "get")
	s.Refused(err, "dormouse up")

	before := hostState(t)
	s.Text(run("dormouse", "up", "--control-plane-only"))
	t.Cleanup(func() { _, _ = run("dormouse", "down") })
	s.Contains(s.Text(run("kubectl", "get", "serviceaccounts")), "default")
	_, err = run("dormouse", "get")
	s.Refused(err, "does not have Dormouse")
	s.Text(run("dormouse", "down"))

	// With the printed export line, the first kubectl on PATH is the cluster's own link.
	bin := home + "/.local/state/dormouse/bin"
	searched = bin + ":" + home
	s.Text(run("dormouse", "up", "--control-plane-only"))
	s.Contains(s.Text(run(strings.TrimPrefix(bin, home)+"/kubectl", "get", "serviceaccounts")), "default")
	s.Text(run("dormouse", "down"))
	wantHostAsBefore(t, before)
}
