//go:build linux

// Package e2e tests on the local cluster, with real pods and with Dormouse installed from its chart.
package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/packaging/programs"
	"dormouse.dev/dormouse/test/internal/kit"
	"dormouse.dev/dormouse/test/internal/sandbox"
)

var cluster *kit.Cluster

// A short linger keeps the tests that replace gateways quick. kube-proxy lags by a second here.
var install = append([]string{"install", "--set=gateway.lingerSeconds=5"}, kit.AndroidValues...)

func TestMain(m *testing.M) {
	if os.Geteuid() != 0 {
		sandbox.Skip("the end-to-end tests run pods, which needs root")
	}
	code, err := setUpAndRun(context.Background(), m)
	if err != nil {
		fmt.Println(err)
		code = 1
	}
	os.Exit(code)
}

func setUpAndRun(ctx context.Context, m *testing.M) (code int, err error) {
	tools, err := kit.Prepare(ctx, kit.Helm, kit.Curl, kit.Busybox, kit.Postgres, kit.ADB, programs.SSH, programs.SSHKeygen)
	if err != nil {
		return 1, err
	}
	cluster, err = kit.StartCluster(ctx, tools)
	if err != nil {
		return 1, err
	}
	defer func() { err = errors.Join(err, cluster.Stop()) }()
	if _, err := cluster.CLI(ctx, install...); err != nil {
		return 1, err
	}
	restarts, err := cluster.Kubectl(ctx, "", "get", "pods", "-n", kit.System, "-o", "jsonpath={..restartCount}")
	if err != nil || strings.Trim(restarts, "0 ") != "" {
		return 1, errors.Join(err, fmt.Errorf("a first install restarted its containers: %s", restarts))
	}
	if err := cluster.LoadAndroid(ctx); err != nil {
		return 1, err
	}
	return kit.RunTier(m), nil
}

type space struct{ *kit.Space }

// shared returns a namespace for a test that runs beside others.
func shared(t *testing.T) space {
	t.Parallel()
	return alone(t)
}

// alone returns a namespace for a test that disturbs the cluster, or a further one for any test.
func alone(t *testing.T, suffix ...string) space {
	return space{kit.NewSpace(t, cluster.Access, suffix...)}
}

// client starts a pod to connect from.
func (s space) client(labels map[string]string) *kit.Client {
	s.T.Helper()
	from, err := cluster.NewClient(s.Ctx, s.Name, labels)
	s.Must(err)
	return from
}

// start applies an Application that has port 8080, and waits until from can reach it.
func (s space) start(from *kit.Client, name, spec string) {
	s.T.Helper()
	s.App(name, spec)
	s.awaitReady(from, name, 8080)
}

func (s space) awaitReady(from *kit.Client, name string, port int) {
	s.T.Helper()
	s.AwaitField("application/"+name, `.status.conditions[?(@.type=="Ready")].status`, "True")
	s.Must(from.AwaitAddress(s.Ctx, fmt.Sprintf("%s.%s:%d", name, s.Name, port)))
}

func (s space) sleep(name string) {
	s.T.Helper()
	s.Text(s.Run("sleep", name))
}

func (s space) get(from *kit.Client, url string) string {
	s.T.Helper()
	return s.Text(from.Get(s.Ctx, url))
}

func (s space) example(name string) string {
	s.T.Helper()
	text, err := os.ReadFile("../../examples/" + name)
	return s.Text(string(text), err)
}

func (s space) staysAsleep(name string) {
	s.T.Helper()
	s.StaysIn(name, v1alpha1.StateAsleep, time.Second)
}

// web sleeps only when told to.
const web = "image: IMAGE, port: 8080, sleep: {after: 1h}"
