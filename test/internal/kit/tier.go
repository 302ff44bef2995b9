//go:build linux

package kit

import (
	"context"
	"errors"
	"os"
	"testing"

	"dormouse.dev/dormouse/internal/localcluster/controlplane"
	"dormouse.dev/dormouse/internal/localcluster/state"
	"dormouse.dev/dormouse/internal/packaging/programs"
	"dormouse.dev/dormouse/test/internal/sandbox"
)

// Tier is a package of tests that share one local cluster.
type Tier struct {
	Programs []programs.Program
	// Shape is always made offline. HasIngress gives it Traefik, on a free port.
	Shape      state.Shape
	HasIngress bool
	Swap       int64
	// SetUp installs Dormouse, and keeps the cluster for the tests.
	SetUp func(context.Context, *Cluster) error
}

// Main is the tier's TestMain.
func (t Tier) Main(m *testing.M) {
	if os.Geteuid() != 0 {
		sandbox.Skip("these tests run pods, which needs root")
	}
	Exit(t.run(context.Background(), m))
}

func (t Tier) run(ctx context.Context, m *testing.M) (code int, err error) {
	tools, err := Prepare(ctx, t.Programs...)
	if err != nil {
		return 1, err
	}
	t.Shape.Offline = true
	if t.HasIngress {
		t.Shape.IngressPort, err = controlplane.FreePort(0)
		if err != nil {
			return 1, err
		}
	}
	cluster, err := startCluster(ctx, tools, &Cluster{Shape: t.Shape, Swap: t.Swap})
	if err != nil {
		return 1, err
	}
	defer func() { err = errors.Join(err, cluster.Stop()) }()
	if err := t.SetUp(ctx, cluster); err != nil {
		return 1, err
	}
	return RunTier(m), nil
}
