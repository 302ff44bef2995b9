//go:build linux

package e2e

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/packaging/programs"
	"dormouse.dev/dormouse/test/internal/kit"
)

const shop = "sleepgroup/shop"

// startShop installs the shop, and adopts it. It returns a client in another namespace.
func (s space) startShop(after string, values ...string) *kit.Client {
	s.T.Helper()
	s.Must(s.UpgradeShop(s.Ctx, s.Name, append(values, "--wait", "--timeout=3m")...))
	s.Text(s.Run("adopt", "namespace/"+s.Name, "--name=shop", "--after="+after))
	return alone(s.T, "out").client(nil)
}

func (s space) expectNoRestart() {
	s.T.Helper()
	if restarts := s.Kube("get", "pods", "-o", "jsonpath={..restartCount}"); strings.Trim(restarts, "0 ") != "" {
		s.T.Errorf("containers have restarted: %s", restarts)
	}
}

// repeat calls work five times a second, until the returned function is called.
func (s space) repeat(work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(s.Ctx)
	var running sync.WaitGroup
	running.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
			work(ctx)
		}
	})
	stop = func() { cancel(); running.Wait() }
	s.T.Cleanup(stop)
	return stop
}

func TestClientsAreHeldForAPausedMemberAndForOneThatLeaves(t *testing.T) {
	kit.Slow(t, "it sleeps twice")
	s := shared(t)
	s.Apply(kit.PartYAML("web") + "---\n" + kit.PartYAML("api"))
	s.Text(s.Run("adopt", "namespace/"+s.Name, "--name=shop"))
	from := alone(t, "out").client(nil)
	sleep := func() {
		s.AwaitReady(shop, v1alpha1.ReasonAvailable)
		s.Text(s.Run("sleep", shop))
	}
	sleep()
	s.Kube("rollout", "pause", "deployment/web")
	s.Contains(s.get(from, "web."+s.Name+":80/"), "web")

	sleep()
	s.Kube("annotate", "deployment/api", v1alpha1.AnnotationExclude+"=true")
	s.Throughout(10*time.Second, func() error {
		_, err := from.Get(s.Ctx, "api."+s.Name+":80/")
		return err
	})
	s.AwaitField("wakeroute/sleepgroup-shop", ".spec.ports[*].intercepts.service", "web")
}

func TestANamespaceSleepsAndWakesAsOneAtItsOwnService(t *testing.T) {
	s := shared(t)
	from := s.startShop("2s")
	// The worker, the pools and the probes go on all the time, and are not use. Nor are these.
	stop := s.repeat(func(ctx context.Context) { _, _ = from.Get(ctx, "web."+s.Name+":80/healthz") })
	s.AwaitGroup("shop", v1alpha1.StateAsleep)
	s.Throughout(time.Second, s.FieldIs(shop, ".status.state", "Asleep"))
	stop()
	s.Contains(s.Kube("get", "pods", "--field-selector=status.phase=Running", "-o", "jsonpath=[{.items[*].kind}]"), "[]")

	s.Contains(s.get(from, "web."+s.Name+":80/"), kit.ShopAnswer+"1)")
	s.AwaitText(shop, ".status.lastWake.by", from.Name)
	s.repeat(func(ctx context.Context) { _, _ = from.Get(ctx, "web."+s.Name+":80/") })
	s.AwaitReady(shop, v1alpha1.ReasonAvailable, "5 workloads")
	s.expectNoRestart()
	s.Eventually(func() error {
		if ours := s.Kube("get", "endpointslices", "-l", "endpointslice.kubernetes.io/managed-by=dormouse.dev", "-o", "name"); ours != "" {
			return errors.New("the gateway is still in the path: " + ours)
		}
		return nil
	})
	s.Throughout(8*time.Second, s.FieldIs(shop, ".status.state", "Running"))
	s.AwaitText(shop, ".status.why", from.Name)
}

func TestEachWayToUseAPodKeepsItsGroupAwake(t *testing.T) {
	kit.Slow(t, "each way is watched for longer than the idle time")
	const server = `{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: web}, spec: {serviceName: pods, selector: {matchLabels: {app: web}},
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: main, image: ` + kit.WorkloadImage + `,
    readinessProbe: {periodSeconds: 1, tcpSocket: {port: 7000}},
    livenessProbe: {periodSeconds: 1, grpc: {port: 9000}}, startupProbe: {periodSeconds: 1, exec: {command: [/workload, exit, '0']}}}]}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 8080}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: pods}, spec: {selector: {app: web}, clusterIP: None}}`
	background := func(s space, args ...string) (output *bufio.Reader, stop func()) {
		ctx, cancel := context.WithCancel(s.Ctx)
		cmd := s.Command(ctx, s.Path(programs.Kubectl), append([]string{"-n", s.Name}, args...)...)
		pipe, err := cmd.StdoutPipe()
		s.Must(errors.Join(err, cmd.Start()))
		return bufio.NewReader(pipe), func() { cancel(); _ = cmd.Wait() }
	}
	for name, use := range map[string]func(s space, from *kit.Client) (user string, stop func()){
		"a silent connection to a headless Service": func(s space, from *kit.Client) (string, func()) {
			conn, err := from.Dial(s.Ctx, "web-0.pods."+s.Name+":7000")
			s.Must(err)
			return "1 open connection, the latest from " + from.Name, func() { _ = conn.Close() }
		},
		"short connections on which only the pod speaks": func(s space, from *kit.Client) (string, func()) {
			return from.Name, s.repeat(func(ctx context.Context) {
				if conn, err := from.Dial(ctx, "web-0.pods."+s.Name+":7000"); err == nil {
					_, _ = bufio.NewReader(conn).ReadString('\n')
					_ = conn.Close()
				}
			})
		},
		"exec": func(s space, _ *kit.Client) (string, func()) {
			_, stop := background(s, "exec", "web-0", "--", "/workload", "idle", s.Name)
			return "kubectl exec to pod web-0", func() {
				// The command outlives kubectl, whose own arguments would match too.
				stop()
				pid, err := kit.FindProcess("/workload\x00idle\x00" + s.Name)
				s.Must(errors.Join(err, syscall.Kill(pid, syscall.SIGKILL)))
			}
		},
		"port-forward": func(s space, _ *kit.Client) (string, func()) {
			output, stop := background(s, "port-forward", "web-0", ":8080")
			address := regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(s.Text(output.ReadString('\n')))
			once := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
			stopVisits := s.repeat(func(ctx context.Context) { _, _ = kit.Fetch(ctx, once, http.MethodGet, "http://"+address) })
			return "kubectl port-forward to pod web-0", func() { stopVisits(); stop() }
		},
		"a Job": func(s space, _ *kit.Client) (string, func()) {
			s.Kube("create", "job", "migrate", "--image="+kit.WorkloadImage, "--", "/workload", "idle")
			return "needed by job/migrate", func() { s.Kube("delete", "job/migrate") }
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := shared(t)
			s.Apply(server)
			from := alone(t, "out").client(nil)
			s.AwaitField("statefulset/web", ".status.readyReplicas", "1")
			s.Eventually(func() error { _, err := from.Get(s.Ctx, "web-0.pods."+s.Name+":8080/"); return err })
			user, stop := use(s, from)
			s.Object("SleepGroup", "shop", "sleep: {after: 4s}")
			s.AwaitText(shop, ".status.why", user)
			s.Throughout(10*time.Second, s.FieldIs(shop, ".status.state", "Running"))
			stop()
			s.AwaitGroup("shop", v1alpha1.StateAsleep)
		})
	}
}

func TestACronJobWakesItsGroupWhichSleepsAgainSoonAfter(t *testing.T) {
	kit.Slow(t, "it waits for a CronJob")
	s := shared(t)
	s.startShop("1h")
	s.AwaitReady(shop, v1alpha1.ReasonAvailable)
	s.sleep(shop)
	due := time.Now().UTC().Add(90 * time.Second)
	s.Kube("patch", "cronjob/report", "-p", fmt.Sprintf(`{"spec": {"timeZone": "UTC", "schedule": "%d * * * *"}}`, due.Minute()))
	s.AwaitText(shop, ".status.lastWake.by", "cronjob/report")
	// The run has one attempt, and needs the database behind its headless Service.
	s.AwaitText("cronjob/report", ".status.lastSuccessfulTime", "Z")
	s.AwaitGroup("shop", v1alpha1.StateAsleep)
}

// The database has no readiness probe, so Kubernetes calls it ready long before it listens. Its client exits if it is not there.
func TestAClientOfPostgreSQLStartsAfterItAndStopsBeforeIt(t *testing.T) {
	kit.Slow(t, "it starts PostgreSQL twice")
	s := shared(t)
	s.Must(cluster.LoadPostgres(s.Ctx))
	const script = `psql -c 'create table if not exists stops (at timestamp)' || exit 1; psql -Atc 'select count(*) from stops'; ` +
		`trap 'sleep 2; psql -c \"insert into stops values (now())\"; exit' TERM; sleep 3600 & wait`
	s.Apply(`{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, spec: {serviceName: db, selector: {matchLabels: {app: db}},
  volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}],
  template: {metadata: {labels: {app: db}}, spec: {containers: [{name: main, image: ` + kit.PostgresImage + `,
    volumeMounts: [{name: data, mountPath: /data}], env: [{name: PGDATA, value: /data/pg}, {name: POSTGRES_PASSWORD, value: own},
      {name: START_DELAY, value: "4"}]}]}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: db}, spec: {selector: {app: db}, ports: [{port: 5432}]}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: worker}, spec: {selector: {matchLabels: {app: worker}},
  template: {metadata: {labels: {app: worker}}, spec: {containers: [{name: main, image: ` + kit.PostgresImage + `, command: [sh, -c, "` + script + `"],
    env: [{name: PGHOST, value: db}, {name: PGUSER, value: postgres}, {name: PGPASSWORD, value: own}, {name: PGCONNECT_TIMEOUT, value: "2"}]}]}}}}`)
	awaitCount := func(want string) {
		s.Eventually(func() error {
			log, err := s.Kubectl(s.Ctx, "", "logs", "-n", s.Name, "deployment/worker", "--tail=1")
			if err == nil && strings.TrimSpace(log) != want {
				err = fmt.Errorf("the worker says %q", log)
			}
			return err
		})
	}
	awaitCount("0")
	s.Object("SleepGroup", "shop", "sleep: {after: 1h}")
	s.AwaitReady(shop, v1alpha1.ReasonAvailable)
	s.sleep(shop)
	s.Text(s.Run("wake", shop))
	awaitCount("1")
	s.expectNoRestart()
}

func TestAnAdoptedWorkloadsOwnServiceCountsAndWakes(t *testing.T) {
	s := shared(t)
	s.Apply(kit.PartYAML("web"))
	from := alone(t, "out").client(nil)
	s.Contains(s.Text(s.Run("adopt", "deployment/web", "--after=2s")), "or the Service web wake it")
	s.AwaitState("web-wake", v1alpha1.StateAsleep)
	s.Contains(s.get(from, "web."+s.Name+":80/"), "web")
	s.repeat(func(ctx context.Context) { _, _ = from.Get(ctx, "web."+s.Name+":80/") })
	s.AwaitState("web-wake", v1alpha1.StateRunning)
	s.StaysIn("web-wake", v1alpha1.StateRunning, 8*time.Second)
	if _, err := from.Get(s.Ctx, "web-wake."+s.Name+":80/"); err == nil {
		t.Error("allowFrom no longer guards the Application's own Service")
	}
}

func TestAnEnvironmentsWorkerFollowsItAndStartsAfterItsStore(t *testing.T) {
	kit.Slow(t, "it wakes three members in order")
	s := shared(t)
	member := func(name, needs, spec string) string {
		return fmt.Sprintf("{name: %s, needs: [%s], object: {apiVersion: dormouse.dev/v1alpha1, kind: Application, spec: {%s}}}", name, needs, spec)
	}
	const image = "image: 'dormouse.invalid/hello:1', "
	s.Kube("create", "rolebinding", "members", "--clusterrole=dormouse-edit", "--serviceaccount="+s.Name+":default")
	s.Object("EnvironmentTemplate", "shop", "sleep: {after: 1h}, members: ["+strings.Join([]string{
		member("db", "", image+"port: 5432, args: [shop, db, '--listen=:5432']"),
		member("web", "", image+"port: 8080, sleep: {after: 1h, ports: [{port: 8080, waitingPage: true}]}"),
		member("worker", "db", image+"args: [shop, worker, '--needs=http://pr-db-direct:5432']"),
	}, ", ")+"]")
	s.Object("Environment", "pr", "template: shop")
	from := s.client(nil)
	s.awaitReady(from, "pr-web", 8080)
	s.AwaitReady("environment/pr", v1alpha1.ReasonMembersReady)
	s.sleep("env/pr")
	s.Must(s.FieldIs("application/pr-worker", ".status.state", "Asleep")())
	s.AwaitField("wakeroute/application-pr-web", ".spec.group.name}{.spec.group.parts[*].name", "prweb worker")

	s.Contains(s.get(from, "pr-web:8080/"), "Hello")
	s.AwaitState("pr-worker", v1alpha1.StateRunning)
	s.Throughout(3*time.Second, s.FieldIs("application/pr-worker", ".status.state", "Running"))
	s.expectNoRestart()
}
