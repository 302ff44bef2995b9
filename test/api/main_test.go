//go:build linux

// Package api tests against a real etcd, API server and controller manager, with the chart
// installed, and with the controller and two gateways as processes under the chart's accounts.
// There is no kubelet: where a test needs a pod to answer, it listens at that pod's address itself.
package api

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"dormouse.dev/dormouse/test/internal/kit"
	"dormouse.dev/dormouse/test/internal/sandbox"
)

const (
	gatewayName = "dormouse-gateway"
	// The gateways' bounds are low, so that tests can pass them.
	maxConnections, maxHeldPerTarget, maxWakes = 100, 8, 2
)

var (
	plane      *kit.Plane
	controller *kit.Server
	gateways   [2]*kit.Server
)

func TestMain(m *testing.M) {
	kit.Exit(setUpAndRun(context.Background(), m))
}

func setUpAndRun(ctx context.Context, m *testing.M) (int, error) {
	tools, err := kit.Prepare(ctx, kit.Helm, kit.ADB, kit.Promtool, kit.NATS)
	if err != nil {
		return 1, err
	}
	sandbox.Enter()
	plane, err = kit.StartPlane(ctx, tools, true, kit.AndroidValues...)
	if err != nil {
		return 1, err
	}
	defer plane.Stop()
	controller, err = plane.StartController(ctx, shareSettings)
	for i := range gateways {
		var gatewayErr error
		gateways[i], gatewayErr = plane.StartGateway(ctx, gatewayName, fmt.Sprint("--max-connections=", maxConnections),
			fmt.Sprint("--max-held-per-target=", maxHeldPerTarget), fmt.Sprint("--max-wakes-per-namespace=", maxWakes))
		err = errors.Join(err, gatewayErr)
	}
	if err != nil {
		return 1, err
	}
	return kit.RunTier(m), nil
}

// shared returns a namespace for a test that runs beside others.
func shared(t *testing.T) *kit.Space {
	t.Parallel()
	return kit.NewSpace(t, plane.Access)
}

// alone returns a namespace for a test that disturbs the servers, or counts what they do.
func alone(t *testing.T) *kit.Space { return kit.NewSpace(t, plane.Access) }

// replaceController runs a controller with other flags for the rest of a test.
func replaceController(s *kit.Space, args ...string) {
	s.T.Helper()
	start := func(args ...string) {
		controller.Stop()
		var err error
		controller, err = plane.StartController(context.WithoutCancel(s.Ctx), append(args, shareSettings)...)
		s.Must(err)
	}
	start(args...)
	if len(args) > 0 {
		s.T.Cleanup(func() { start() })
	}
}

const (
	template = "template: {spec: {containers: [{name: main, image: web}]}}"
	cronJob  = `cronJob: {schedule: "0 2 * * *", jobTemplate: {spec: {` + template + "}}}"
	job      = "job: {" + template + "}"
)
