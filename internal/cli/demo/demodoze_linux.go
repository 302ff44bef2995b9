package demo

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/examples"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/cli/objects"
	"dormouse.dev/dormouse/internal/localcluster/node"
	"dormouse.dev/dormouse/internal/localcluster/state"
	"dormouse.dev/dormouse/internal/packaging/image"
	"dormouse.dev/dormouse/internal/packaging/javaimage"
	"dormouse.dev/dormouse/internal/power"
)

const (
	catalogImage = "dormouse.invalid/catalog:1"
	// dozeSwap is the size of the swap file that the demo of dozing adds.
	dozeSwap = 2 << 30
)

const tryCatalog = `dormouse connect catalog &
  curl http://127.0.0.1:8080/
  dormouse status catalog`

// showDoze has a Java service doze twice, and then sleep. The second wake is the quicker, as the agent has learnt from the first.
func showDoze(ctx context.Context, s *command.Session, dir state.Dir) (next string, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c, err := s.Connect()
	if err != nil {
		return "", err
	}
	catalog := &v1alpha1.Application{}
	if err := loadCatalog(ctx, s, dir); err != nil {
		return "", err
	}
	if err := applyExample(ctx, c, examples.Catalog); err != nil {
		return "", err
	}
	if err := c.Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: "catalog"}, catalog); err != nil {
		return "", err
	}
	url, err := forwardHTTP(ctx, c, catalog)
	if err != nil {
		return "", err
	}

	for _, depth := range []v1alpha1.State{v1alpha1.StateRunning, v1alpha1.StateDozing, v1alpha1.StateDozing, v1alpha1.StateAsleep} {
		status, err := awaitDepth(ctx, c, catalog, depth)
		if err != nil {
			return "", err
		}
		fmt.Fprintf(s.Out, "%s   %-9s %s\n", power.NameOf(catalog), depth, describeDepth(status))
		took, body, err := timedAnswer(ctx, url)
		if err != nil {
			return "", err
		}
		fmt.Fprintf(s.Out, "GET %s ... 200 in %s: %s\n", url, took.Round(time.Millisecond), body)
		if _, err := awaitState(ctx, c, catalog, v1alpha1.StateRunning); err != nil {
			return "", err
		}
	}
	return tryCatalog, nil
}

func loadCatalog(ctx context.Context, s *command.Session, dir state.Dir) error {
	builder, err := javaimage.Build(ctx, s.Err, "Catalog", examples.CatalogSource)
	if err != nil {
		return err
	}
	built, err := builder.Build()
	if err != nil {
		return err
	}
	return node.LoadImages(ctx, dir, image.Named{name.MustParseReference(catalogImage).(name.Tag): built})
}

// awaitDepth is like awaitState, but for a doze it also waits until the memory request has shrunk.
func awaitDepth(ctx context.Context, c *command.Cluster, target v1alpha1.Sleepable, want v1alpha1.State) (*v1alpha1.PowerStatus, error) {
	if want != v1alpha1.StateDozing {
		return awaitState(ctx, c, target, want)
	}
	target, err := awaitGoal(ctx, c, target, func(target v1alpha1.Sleepable) (bool, error) {
		status := target.GetPowerStatus()
		if status.State == v1alpha1.StateAsleep {
			return false, errors.New("it fell asleep without having dozed; dormouse doctor says what this machine's node can do")
		}
		return status.State == want && !status.Freed.Memory().IsZero(), nil
	})
	return target.GetPowerStatus(), err
}

func describeDepth(status *v1alpha1.PowerStatus) string {
	switch status.State {
	case v1alpha1.StateDozing:
		return objects.DescribeDoze(status)
	case v1alpha1.StateAsleep:
		return fmt.Sprintf("no pod, freeing %s CPU and %s of memory", status.Freed.Cpu(), status.Freed.Memory())
	default:
		return "a Java service with two million products in memory"
	}
}
