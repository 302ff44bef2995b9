package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os/exec"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/gateway/tunnel"
	"dormouse.dev/dormouse/internal/netutil/pipe"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/kinds"
)

// Dialer opens connections to the ports of one target.
type Dialer interface {
	Ports() []int32
	Dial(ctx context.Context, port int32) (io.ReadWriteCloser, error)
}

// DialerFor returns a Dialer that connects through the gateway if target is behind it, and otherwise directly to one of
// its pods.
func (c *Cluster) DialerFor(ctx context.Context, target v1alpha1.Sleepable) (Dialer, error) {
	if !isRouted(target) {
		return tunnel.NewPodDialer(ctx, c.Config, c, client.ObjectKeyFromObject(target))
	}
	route, err := c.awaitRoute(ctx, target)
	if err != nil {
		return nil, err
	}
	if len(route.Spec.Ports) == 0 {
		return nil, fmt.Errorf("%s has no TCP port; give it one in its spec", power.NameOf(target))
	}
	return tunnel.NewDialer(ctx, c.Config, c, tunnel.DestinationOf(route))
}

func isRouted(target v1alpha1.Sleepable) bool {
	backend := kinds.Of(target).Backend
	return target.GetPowerSpec().Sleep != nil || backend != nil && backend.OnlyByGateway
}

func (c *Cluster) awaitRoute(ctx context.Context, target v1alpha1.Sleepable) (*v1alpha1.WakeRoute, error) {
	var route v1alpha1.WakeRoute
	key := client.ObjectKey{Namespace: target.GetNamespace(), Name: power.RouteName(power.RefOf(target))}
	err := Await(ctx, c.Progress, 30*time.Second, func(ctx context.Context) (string, error) {
		if err := c.Get(ctx, key, &route); err != nil || !meta.IsStatusConditionTrue(route.Status.Conditions, v1alpha1.ConditionReady) {
			return power.NameOf(target) + " has no address yet; dormouse status says why", client.IgnoreNotFound(err)
		}
		return "", nil
	})
	return &route, err
}

// DialAndReport returns a dial function that also writes its errors to Progress, because the user's client sees only a
// closed connection.
func (c *Cluster) DialAndReport(to Dialer, port int32) func(context.Context) (io.ReadWriteCloser, error) {
	return func(ctx context.Context) (io.ReadWriteCloser, error) {
		stream, err := to.Dial(ctx, port)
		if err != nil && ctx.Err() == nil {
			fmt.Fprintln(c.Progress, "error:", err)
		}
		return stream, err
	}
}

// CheckPort fails unless port is among those offered.
func CheckPort(port int32, offered []int32) error {
	if !slices.Contains(offered, port) {
		return fmt.Errorf("there is no TCP port %d; there is %v", port, offered)
	}
	return nil
}

// BootTimeout is how long a command waits for a target to start when there is no gateway to hold the connection.
const BootTimeout = 5 * time.Minute

// WithLocalPort forwards a free loopback port to a port of target, and calls use with its address. The port is closed
// when use returns.
func (c *Cluster) WithLocalPort(ctx context.Context, target v1alpha1.Sleepable, port int32, use func(address string) error) error {
	err := CheckNotStopped(target)
	if err == nil && !isRouted(target) {
		_, err = c.AwaitTarget(ctx, target, BootTimeout, power.Running)
	}
	if err != nil {
		return err
	}
	to, err := c.DialerFor(ctx, target)
	if err != nil {
		return err
	}
	if err := CheckPort(port, to.Ports()); err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	go func() { _ = pipe.Forward(ctx, listener, c.withWaitProgress(target, port, c.DialAndReport(to, port))) }()

	err = use(listener.Addr().String())
	if _, failed := errors.AsType[*exec.ExitError](err); !failed {
		return err
	}
	// If a wake failed, the program only saw its connection close, so print the target's state.
	if now, err := c.Reload(ctx, target); err == nil && !now.GetPowerStatus().State.Serves() {
		fmt.Fprintln(c.Progress, power.Summary(now))
	}
	return err
}

// OpenSerial opens a machine's serial line, or its log. Neither wakes it.
func (c *Cluster) OpenSerial(
	ctx context.Context,
	instance *v1alpha1.Instance,
	access v1alpha1.Access,
	query string,
) (*tunnel.Stream, error) {
	if instance.Status.Host == nil {
		return nil, fmt.Errorf("it is on no host yet: %s", power.Summary(instance))
	}
	route, err := c.awaitRoute(ctx, instance)
	if err != nil {
		return nil, err
	}
	to := tunnel.DestinationOf(route)
	to.Access = access
	dialer, err := tunnel.NewDialer(ctx, c.Config, c, to)
	if err != nil {
		return nil, err
	}
	return dialer.Open(ctx, query)
}
