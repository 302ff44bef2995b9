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
)

var cluster *kit.Cluster

// A short linger keeps the tests that replace gateways quick. kube-proxy lags by a second here.
var install = append([]string{"install", "--set=gateway.lingerSeconds=5"}, kit.AndroidValues...)

func TestMain(m *testing.M) {
	needed := []programs.Program{kit.Helm, kit.Curl, kit.Busybox, kit.Postgres, kit.ADB, programs.SSH, programs.SSHKeygen}
	kit.Tier{Programs: needed, SetUp: setUp}.Main(m)
}

func setUp(ctx context.Context, started *kit.Cluster) error {
	cluster = started
	if _, err := cluster.CLI(ctx, install...); err != nil {
		return err
	}
	restarts, err := cluster.Kubectl(ctx, "", "get", "pods", "-n", kit.System, "-o", "jsonpath={..restartCount}")
	if err != nil || strings.Trim(restarts, "0 ") != "" {
		return errors.Join(err, fmt.Errorf("a first install restarted its containers: %s", restarts))
	}
	return cluster.LoadAndroid(ctx)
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
