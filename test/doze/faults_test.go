//go:build linux

package doze

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/node/paging"
	"dormouse.dev/dormouse/test/internal/kit"
)

func TestNoRequestStaysShrunk(t *testing.T) {
	s := alone(t)
	s.start("web", dozesOnly, burstable)
	pod := s.pod("web")
	s.awaitShrunk(pod, "memory")

	t.Log("a new controller goes on with the doze")
	since := s.AwaitState("web", v1alpha1.StateDozing).Status.Since
	s.system("rollout", "restart", "deployment/dormouse-controller")
	s.system("rollout", "status", "deployment/dormouse-controller")
	s.StaysIn("web", v1alpha1.StateDozing, 10*time.Second)
	if now := s.AwaitState("web", v1alpha1.StateDozing).Status.Since; !now.Equal(since) {
		t.Errorf("it had dozed since %s, and now since %s", since, now)
	}

	t.Log("the agent is killed, and does not come back")
	placeAgents := func(selector string) {
		s.system("patch", "daemonset/dormouse-node-agent", "--field-manager=helm", "-p",
			`{"spec": {"template": {"spec": {"nodeSelector": {"nowhere": `+selector+`}}}}}`)
	}
	agent, err := kit.FindProcess("node-agent\x00--namespace")
	s.Must(err)
	s.Must(syscall.Kill(agent, syscall.SIGKILL))
	placeAgents(`"true"`)
	defer placeAgents("null")
	s.AwaitText("application/web", ".status.state} {.status.doze.notes", "Running", "no node agent runs")
	s.awaitRestored(pod)
	placeAgents("null")
	s.awaitShrunk(pod, "memory")

	t.Log("dozing is switched off")
	s.Text(s.CLI(s.Ctx, append(install, "--set=doze.enabled=false")...))
	s.awaitRestored(pod)
	s.AwaitText("application/web", ".status.doze.notes", "doze.enabled=true")
	s.Text(s.CLI(s.Ctx, append(install, "--set=doze.enabled=true")...))
	s.awaitShrunk(pod, "memory")

	t.Log("Dormouse is uninstalled")
	s.Text(s.CLI(s.Ctx, "uninstall"))
	defer func() { s.Text(s.CLI(s.Ctx, install...)) }()
	s.awaitRestored(pod)
	s.wantUndisturbed(pod)
}

func TestAllWakeAtOnceOnANodeThatHasGivenTheirRoomAway(t *testing.T) {
	s := alone(t)
	from := s.client()
	s.start("keeps", "sleep: {dozeAfter: 20s, after: never}", burstable)
	s.start("moves", "sleep: {dozeAfter: 20s, after: 1h}", burstable)
	s.start("other", "suspend: false", burstable)
	sums := map[string]string{}
	for _, name := range []string{"keeps", "moves", "other"} {
		sums[name] = s.get(from, name+":8080/sum")
	}
	keeps := s.pod("keeps")
	moves := s.pod("moves")
	other := s.pod("other")
	s.awaitShrunk(keeps, "memory")
	s.awaitShrunk(moves, "memory")
	s.Must(cluster.FillNode(s.Ctx, s.Name, 8))

	for _, name := range []string{"keeps", "moves"} {
		s.Contains(s.Text(from.Get(s.Ctx, name+":8080/sum")), sums[name])
	}
	defer s.use(from, "keeps:8080/")()
	stop := s.use(from, "moves:8080/")
	defer stop()
	s.AwaitText("application/keeps", ".status.state} {.status.doze.notes", "Running", "no room yet")
	// Both have read their whole heaps, and keep those until memory runs short. The pod that has lent nothing keeps its own even then.
	if resident := s.resident(keeps); resident < 45 {
		t.Fatalf("it holds only %.0f MiB", resident)
	}
	restore := s.leaveLittleMemory()
	defer restore()
	s.awaitPagedOut(keeps)
	s.awaitPagedOut(moves)
	if resident := s.resident(other); resident < 60 {
		t.Errorf("the other pod holds only %.0f MiB", resident)
	}
	restore()

	s.Must(kit.Eventually(s.Ctx, 4*time.Minute, func() error {
		if s.Get(s.Ctx, s.Key(moves.Name), &corev1.Pod{}) == nil {
			return errors.New("the pod that may be replaced has not been")
		}
		return nil
	}))
	s.Kube("delete", "pod/ballast")
	s.awaitRestored(keeps)
	s.Text(from.Get(s.Ctx, "moves:8080/"))
	s.wantUndisturbed(keeps)
	s.wantUndisturbed(other)
}

// leaveLittleMemory lowers the limit of all pods together, so that the node is short of memory without using any.
func (s space) leaveLittleMemory() (restore func()) {
	root := s.Text(cluster.CgroupRoot())
	path := root + "/memory/kubepods/memory.limit_in_bytes"
	before, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		path = root + "/kubepods/memory.max"
		before, err = os.ReadFile(path)
	}
	s.Must(err)
	limit, err := strconv.ParseInt(strings.TrimSpace(string(before)), 10, 64)
	s.Must(err)
	memory, err := paging.ReadMemory("/proc")
	s.Must(err)
	room, err := paging.OpenHierarchy(root).Pods()[s.pod("other").UID].Room()
	s.Must(err)
	s.Must(os.WriteFile(path, fmt.Append(nil, limit-room+memory.Reserve()*3/4), 0))
	return func() { s.Must(os.WriteFile(path, before, 0)) }
}

func TestWithNoSwapOnlyTheCPUIsFreed(t *testing.T) {
	s := alone(t)
	swap := func(program string) {
		s.Text(kit.Output(s.Command(context.WithoutCancel(s.Ctx), s.Path(kit.Busybox), program, cluster.Dir.Path("swap"))))
	}
	swap("swapoff")
	defer swap("swapon")
	if memory, err := paging.ReadMemory("/proc"); err != nil || memory.SwapTotal > 0 {
		t.Skip("this machine has swap of its own", err)
	}
	s.start("web", dozesOnly, burstable)
	pod := s.pod("web")
	s.awaitShrunk(pod, "cpu")
	s.AwaitText("application/web", ".status.doze.notes} {.status.freed", "no swap", "cpu")
	s.Must(s.FieldIs("application/web", ".status.freed.memory", "")())
	s.Must(s.FieldIs("pod/"+pod.Name, granted+".memory", "256Mi")())
	s.wantUndisturbed(pod)
}
