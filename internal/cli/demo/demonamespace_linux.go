package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/charts"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/cli/install"
	"dormouse.dev/dormouse/internal/cli/manifests"
	"dormouse.dev/dormouse/internal/localcluster/state"
	"dormouse.dev/dormouse/internal/power"
)

const shopName = "shop"

// showNamespace installs a chart that knows nothing of Dormouse, adopts its namespace, and wakes that through its own Ingress.
func showNamespace(ctx context.Context, s *command.Session, dir state.Dir) (next string, err error) {
	settings, err := dir.Open()
	if err != nil {
		return "", err
	}
	c, err := s.Connect()
	if err != nil {
		return "", err
	}
	shop := site{port: strconv.Itoa(settings.IngressPort)}
	quiet := &command.Session{Out: io.Discard, Err: io.Discard}

	fmt.Fprintln(s.Out, "$ helm install shop charts/shop -n shop --create-namespace")
	if err := installShop(ctx, s, c); err != nil {
		return "", err
	}
	err = quiet.Await(ctx, demoTimeout, func(ctx context.Context) (string, error) {
		if err := shop.visit(ctx, s.Out); err != nil {
			return err.Error(), nil
		}
		return "", nil
	})
	if err != nil {
		return "", err
	}

	group := &v1alpha1.SleepGroup{}
	key := client.ObjectKey{Namespace: shopName, Name: shopName}
	// A cluster that was kept has the group already.
	if err := c.Get(ctx, key, group); err != nil {
		fmt.Fprintln(s.Out, "$ dormouse adopt namespace/shop --after 5s")
		adopt := manifests.AdoptCommand(s)
		adopt.SetArgs([]string{"namespace/shop", "--after=5s"})
		if err := errors.Join(adopt.ExecuteContext(ctx), c.Get(ctx, key, group)); err != nil {
			return "", err
		}
	}
	show := func(want v1alpha1.State) error {
		// On a first install, the API fails until its database is there.
		fresh, err := awaitGoal(ctx, c, group, inState(want))
		status := fresh.GetPowerStatus()
		var pods corev1.PodList
		running := client.MatchingFields{"status.phase": "Running"}
		if err := errors.Join(err, c.List(ctx, &pods, client.InNamespace(shopName), running)); err != nil {
			return err
		}
		why := status.Why
		if want == v1alpha1.StateRunning && status.LastWake != nil {
			why = power.DescribeWake(*status.LastWake)
		}
		fmt.Fprintf(s.Out, "%s   %-9s %s, %d pods\n", power.NameOf(group), want, why, len(pods.Items))
		return nil
	}
	if err := show(v1alpha1.StateAsleep); err != nil {
		return "", err
	}
	if err := shop.visit(ctx, s.Out); err != nil {
		return "", err
	}
	next = "curl " + shop.url() + "\n  dormouse status -n shop shop\n  kubectl get pods -n shop --watch"
	return next, show(v1alpha1.StateRunning)
}

func installShop(ctx context.Context, s *command.Session, c *command.Cluster) error {
	chart, err := fs.Sub(charts.Shop, shopName)
	if err != nil {
		return err
	}
	release := install.Release{Cluster: s.Flags, API: c, Namespace: shopName, Timeout: demoTimeout}
	return release.InstallOther(ctx, shopName, chart)
}

// site is the shop, as a visitor reaches it through Traefik.
type site struct{ port string }

func (s site) url() string { return "http://shop.localhost:" + s.port + "/" }

// visit makes one request with no retry, and prints the answer if that is a 200.
func (s site) visit(ctx context.Context, out io.Writer) error {
	took, body, err := timedAnswer(ctx, s.url())
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "GET %s ... 200 in %s: %s\n", s.url(), took.Round(time.Millisecond), body)
	return nil
}
