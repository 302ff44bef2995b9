//go:build linux

// Package omni tests Devenvs on real API servers: one with the chart installed and the controller as a process under
// its account, and two that play the Devenvs' own. Omni, omnictl, Crossplane and Tailscale are stand-ins.
package omni

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
	"dormouse.dev/dormouse/test/internal/sandbox"
)

const (
	claimsNamespace = "default"
	omniKey         = "key-of-omnis-service-account"
	// The cluster of this name has an API server to itself. All others share one, in which only their Nodes tell them apart.
	furnished = "furnished"
)

var (
	plane, commonInside, furnishedInside *kit.Plane
	controller                           *kit.Server
	omni                                 = &fakeOmni{machines: map[string]*machine{}, clusters: map[string]*cluster{}}
	tailnet                              = &fakeTailnet{}
)

func TestMain(m *testing.M) {
	if filepath.Base(os.Args[0]) != "omnictl" {
		kit.Exit(setUpAndRun(context.Background(), m))
	}
	code, err := omnictl(os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "Error:", err)
	}
	os.Exit(code)
}

func setUpAndRun(ctx context.Context, m *testing.M) (int, error) {
	tools, err := kit.Prepare(ctx)
	if err != nil {
		return 1, err
	}
	sandbox.Enter()
	bin, err := os.MkdirTemp("", "dormouse-omnictl-")
	if err != nil {
		return 1, err
	}
	defer os.RemoveAll(bin)
	self, err := os.Executable()
	if err := errors.Join(err, os.Symlink(self, filepath.Join(bin, "omnictl")), os.Setenv("PATH", bin+":"+os.Getenv("PATH"))); err != nil {
		return 1, err
	}
	omniServer := httptest.NewServer(omni)
	tailscaleServer := httptest.NewServer(tailnet.handler())

	var starting errgroup.Group
	starting.Go(func() (err error) { commonInside, err = kit.StartBarePlane(ctx, tools); return err })
	starting.Go(func() (err error) { furnishedInside, err = kit.StartBarePlane(ctx, tools); return err })
	starting.Go(func() (err error) {
		plane, err = kit.StartPlane(
			ctx,
			tools,
			false,
			"--set=families.devenvs=true,devenvs.omni.enabled=true,devenvs.tailscaleAPI="+tailscaleServer.URL,
			"--set=devenvs.omni.claims.namespace="+claimsNamespace+
				",devenvs.omni.defaults.talosVersion=v1.7.6,devenvs.omni.defaults.workerSelector=usual",
			"--set=devenvs.omni.defaults.zone=south",
		)
		return err
	})
	err = starting.Wait()
	for _, started := range []*kit.Plane{plane, commonInside, furnishedInside} {
		if started != nil {
			defer started.Stop()
		}
	}
	if err != nil {
		return 1, err
	}
	err = errors.Join(
		kit.ApplyYAML(
			ctx,
			plane,
			kit.System,
			fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: dormouse-omni}, stringData: {url: %q, token: %s}}",
				omniServer.URL, omniKey),
		),
		startCrossplane(ctx), startController(ctx),
	)
	if err != nil {
		return 1, err
	}
	return kit.RunTier(m), nil
}

// startController replaces any that runs, and takes its Devenvs' settings from the chart's Deployment.
func startController(ctx context.Context, args ...string) error {
	return startControllerFor(ctx, claimKind.Group, args...)
}

// startControllerFor has the controller make its claims in another group.
func startControllerFor(ctx context.Context, group string, args ...string) (err error) {
	if controller != nil {
		controller.Stop()
	}
	var installed appsv1.Deployment
	if err := plane.Get(ctx, client.ObjectKey{Namespace: kit.System, Name: "dormouse-controller"}, &installed); err != nil {
		return err
	}
	settings := slices.DeleteFunc(installed.Spec.Template.Spec.Containers[0].Args, func(arg string) bool {
		return !strings.HasPrefix(arg, "--devenv")
	})
	for i := range settings {
		settings[i] = strings.ReplaceAll(settings[i], claimKind.Group, group)
	}
	controller, err = plane.StartController(ctx, slices.Concat(settings, args, []string{"--leader-elect=false"})...)
	return err
}

func insideOf(cluster string) *kit.Plane {
	if cluster == furnished {
		return furnishedInside
	}
	return commonInside
}

// space is a namespace with Devenvs.
type space struct{ *kit.Space }

func shared(t *testing.T) space {
	t.Parallel()
	return alone(t)
}

func alone(t *testing.T, suffix ...string) space {
	return space{kit.NewSpace(t, plane.Access, suffix...)}
}

const usual = "provider: omni, cloudProvider: google, k8sVersion: v1.33.1, "

func (s space) create(name, spec string) {
	s.T.Helper()
	s.Object("Devenv", name, usual+spec)
}

// change merges the body of a YAML flow mapping into a spec.
func (s space) change(name, spec string) error {
	_, err := s.Kubectl(s.Ctx, "", "patch", "-n", s.Name, "devenv", name, "--type=merge", "-p", "spec: {"+spec+"}")
	return err
}

// await waits for a reason of Ready in the latest generation.
func (s space) await(name, reason string, parts ...string) *v1alpha1.Devenv {
	s.T.Helper()
	s.AwaitField("devenv/"+name, ".status.observedGeneration", s.Text(s.Field("devenv/"+name, ".metadata.generation")))
	s.AwaitReady("devenv/"+name, reason, parts...)
	var env v1alpha1.Devenv
	s.Must(s.Get(s.Ctx, s.Key(name), &env))
	return &env
}

func (s space) ready(name string) *v1alpha1.Devenv {
	s.T.Helper()
	return s.await(name, v1alpha1.ReasonAvailable)
}

func (s space) remove(name string) {
	s.T.Helper()
	s.Kube("delete", "devenv", name, "--wait=false")
	s.Gone(name, &v1alpha1.Devenv{})
}

// holdings lists the namespace's claims, reservations and records.
func (s space) holdings() []string {
	s.T.Helper()
	return strings.Fields(s.Kube("get", "tanuunodes.tanuu.dev,tanuunodes.second.tanuu.dev,secrets", "-A", "-o", "name", "-l", "dormouse.dev/devenv-namespace="+s.Name))
}

// template stores one, whose Cluster has extra.
func (s space) template(name, extra string) {
	s.T.Helper()
	text := "kind: Cluster\nname: {{ .Name }}\nkubernetes: {version: {{ .K8sVersion }} }\ntalos: {version: {{ .TalosVersion }} }\n" +
		extra +
		"\n---\nkind: ControlPlane\nmachines:\n{{ .ControlPlane }}\n---\nkind: Workers\nmachines:\n{{ .Workers }}\n"
	s.Apply(fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {namespace: %s, name: %s}, data: {cluster.tmpl: %q}}",
		kit.System, name, text))
}

func (s space) secret(name, data string) {
	s.T.Helper()
	s.Apply("{apiVersion: v1, kind: Secret, metadata: {name: " + name + "}, stringData: {" + data + "}}")
}

func equal[T comparable](s space, what string, got, want T) {
	s.T.Helper()
	if got != want {
		s.T.Fatalf("%s: got %v, want %v", what, got, want)
	}
}
