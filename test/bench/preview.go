//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	"dormouse.dev/dormouse/charts"
	"dormouse.dev/dormouse/internal/localcluster/controlplane"
	"dormouse.dev/dormouse/internal/localcluster/state"
	"dormouse.dev/dormouse/internal/netutil/browser"
	"dormouse.dev/dormouse/test/internal/kit"
)

const (
	previewRounds = 10
	endedPreviews = 50
	seedMiB       = 1024
	// With this, no part of the shop exits while its database starts, which would add a restart's delay to either side.
	patientShop = "--set=retry=60s"
)

// previewBench makes previews as a restricted account does.
type previewBench struct {
	*kit.Cluster
	ci    *kit.Access
	chart string
}

func preview(ctx context.Context, tools *kit.Tools) ([]figure, error) {
	port, err := controlplane.FreePort(0)
	if err != nil {
		return nil, err
	}
	// A freed port's claim rests before it goes, for ten minutes by default.
	run := onClusterOf(state.Shape{Offline: true, IngressPort: port}, measurePreviews, onlyApplications, "--set=gateway.portRest=1s")
	return run(ctx, tools)
}

func measurePreviews(ctx context.Context, cluster *kit.Cluster) (figures []figure, err error) {
	b := &previewBench{Cluster: cluster, chart: cluster.Dir.Path("charts", "shop")}
	err = errors.Join(os.CopyFS(filepath.Dir(b.chart), charts.Shop), b.NewNamespace(ctx, "ci"), b.LoadPostgres(ctx))
	if err != nil {
		return nil, err
	}
	b.ci, err = b.AsAccount(ctx, "ci", "ci")
	if err != nil {
		return nil, err
	}
	_, err = b.Kubectl(ctx, `{apiVersion: dormouse.dev/v1alpha1, kind: PreviewClass, metadata: {name: shop}, spec: {prefix: shop-, maxPreviews: 50,
  subjects: [{kind: ServiceAccount, name: ci, namespace: ci}], seeds: [{namespace: ci, name: data-db-0}]}}`, "apply", "--filename=-")
	if err != nil {
		return nil, err
	}
	if _, err := b.Kubectl(ctx, "", "wait", "previewclass/shop", "--for=condition=Ready"); err != nil {
		return nil, err
	}
	for _, measure := range []func(context.Context) ([]figure, error){b.againstHelm, b.seeded, b.leftovers} {
		more, err := measure(ctx)
		if err != nil {
			return nil, err
		}
		log.Print(more)
		figures = append(figures, more...)
	}
	return figures, nil
}

func secondsOf(work func() (string, error)) (float64, error) {
	started := time.Now()
	_, err := work()
	return time.Since(started).Seconds(), err
}

// againstHelm alternates between the two, and deletes each install before the next.
func (b *previewBench) againstHelm(ctx context.Context) ([]figure, error) {
	var ours, helms, answers []float64
	for round := range previewRounds {
		name := fmt.Sprint("round-", round)
		seconds, err := secondsOf(func() (string, error) { return b.ci.CLI(ctx, "preview", "up", name, "--chart", b.chart, patientShop) })
		if err != nil {
			return nil, err
		}
		ours = append(ours, seconds)
		if err := b.remove(ctx, "shop-"+name); err != nil {
			return nil, err
		}
		seconds, err = secondsOf(func() (string, error) {
			return kit.Output(b.Command(ctx, b.Path(kit.Helm), "install", "shop", b.chart, "-n", name, "--create-namespace", "--wait",
				"--disable-openapi-validation", patientShop, "--set=host="+name+".localhost"))
		})
		if err != nil {
			return nil, err
		}
		helms = append(helms, seconds)
		more, err := secondsOf(func() (string, error) { return "", b.awaitAnswer(ctx, name+".localhost") })
		if err != nil {
			return nil, err
		}
		answers = append(answers, seconds+more)
		log.Printf("preview up took %.2f s, and helm install %.2f s, which answered %.2f s later", ours[round], seconds, more)
		if err := b.remove(ctx, name); err != nil {
			return nil, err
		}
	}
	return []figure{
		{"ratio", median(ours) / median(helms), atMost(1.1)},
		{"preview_seconds", median(ours), nil},
		{"helm_seconds", median(helms), nil},
		{"helm_answers_seconds", median(answers), nil},
		{"answers_ratio", median(ours) / median(answers), nil},
	}, nil
}

// awaitAnswer gives up on a request early, since one that comes before kube-proxy is ready can hang.
func (b *previewBench) awaitAnswer(ctx context.Context, host string) error {
	visitor := browser.Client()
	visitor.Timeout = 500 * time.Millisecond
	return kit.Eventually(ctx, time.Minute, func() error {
		_, err := kit.Fetch(ctx, visitor, http.MethodGet, fmt.Sprintf("http://%s:%d/", host, b.Shape.IngressPort))
		return err
	})
}

// remove deletes a namespace, and waits until its pods have gone. The rest takes Kubernetes long, and costs it little.
func (b *previewBench) remove(ctx context.Context, namespace string) error {
	if _, err := b.Kubectl(ctx, "", "delete", "namespace", namespace, "--wait=false"); err != nil {
		return err
	}
	_, err := b.Kubectl(ctx, "", "wait", "-n", namespace, "pods", "--all", "--for=delete", "--timeout=2m")
	return err
}

// seeded times a preview of a PostgreSQL that starts as a copy, and checks that it has every row.
func (b *previewBench) seeded(ctx context.Context) ([]figure, error) {
	const sum = "SELECT count(*), sum(hashtext(name)) FROM products"
	filling, err := secondsOf(func() (string, error) { return "", b.FillDatabase(ctx, "ci", seedMiB) })
	if err != nil {
		return nil, err
	}
	want, err := b.SQL(ctx, "ci", sum)
	file := b.Dir.Path("db.yaml")
	if err := errors.Join(err, b.StopDatabase(ctx, "ci"), os.WriteFile(file, []byte(kit.DatabaseYAML), 0o644)); err != nil {
		return nil, err
	}
	var times []float64
	for range 3 {
		seconds, err := secondsOf(func() (string, error) {
			return b.ci.CLI(ctx, "preview", "up", "db", "-f", file, "--seed=data=ci/data-db-0")
		})
		if err != nil {
			return nil, err
		}
		times = append(times, seconds)
		if got, err := b.SQL(ctx, "shop-db", sum, "TRUNCATE products"); err != nil || got != want {
			return nil, errors.Join(err, fmt.Errorf("the copy has %s, and the seed %s", got, want))
		}
		if _, err := b.ci.CLI(ctx, "preview", "down", "db"); err != nil {
			return nil, err
		}
	}
	return []figure{{"seeded_seconds", median(times), nil}, {"filled_seconds", filling, nil}}, nil
}

// leftovers has a third of its previews removed while awake, a third removed while asleep, and a third expire.
func (b *previewBench) leftovers(ctx context.Context) ([]figure, error) {
	before, err := b.everything(ctx)
	if err != nil {
		return nil, err
	}
	var runs errgroup.Group
	runs.SetLimit(3)
	for i := range endedPreviews {
		name := fmt.Sprint("pr-", i)
		up := []string{"preview", "up", name, "--chart", b.chart, patientShop}
		down := []string{"preview", "down", name, "--wait=false"}
		steps := [][][]string{{up, down}, {up, {"sleep", "-n", "shop-" + name, "shop-" + name}, down}, {append(up, "--ttl=2s")}}[i%3]
		runs.Go(func() error {
			for _, args := range steps {
				if _, err := b.ci.CLI(ctx, args...); err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err := runs.Wait(); err != nil {
		return nil, err
	}
	var left []string
	errLeft := errors.New("some objects are left")
	err = kit.Eventually(ctx, 3*time.Minute, func() error {
		time.Sleep(2 * time.Second)
		after, err := b.everything(ctx)
		left = slices.DeleteFunc(after, func(object string) bool { return slices.Contains(before, object) })
		if err == nil && len(left) > 0 {
			return errLeft
		}
		return err
	})
	if err != nil && !errors.Is(err, errLeft) {
		return nil, err
	}
	log.Print("left: ", left)
	return []figure{{"left", float64(len(left)), atMost(0)}}, nil
}

// everything names all of the cluster's objects, and its volumes' folders. It leaves out events, which the API server expires.
func (b *previewBench) everything(ctx context.Context) (names []string, _ error) {
	folders, err := filepath.Glob(b.Node(1).Path("volumes", "*"))
	if err != nil {
		return nil, err
	}
	served, err := discovery.NewDiscoveryClientForConfigOrDie(b.Config).ServerPreferredResources()
	if err != nil {
		return nil, err
	}
	for _, group := range discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "watch"}}, served) {
		for _, resource := range group.APIResources {
			if resource.Kind == "Event" {
				continue
			}
			var list metav1.PartialObjectMetadataList
			list.SetGroupVersionKind(schema.FromAPIVersionAndKind(group.GroupVersion, resource.Kind+"List"))
			if err := b.List(ctx, &list); err != nil {
				return nil, err
			}
			for _, object := range list.Items {
				names = append(names, strings.Join([]string{resource.Kind, object.Namespace, object.Name}, "/"))
			}
		}
	}
	return append(names, folders...), nil
}
