package objects

import (
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/client/remote"
	"dormouse.dev/dormouse/internal/netutil/pipe"
	"dormouse.dev/dormouse/internal/power"
)

// ConnectCommand returns "dormouse connect".
func ConnectCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "connect NAME [[LOCAL:]PORT...]",
		Short: "Open a local port that leads to something, and wakes it",
		Long: "Open a local port that leads to something, and wakes it.\n\n" +
			"With no PORT, every port is opened, under its own number where that is free. Only\n" +
			"connections count as use, so the target can sleep while this command runs.",
		Example: "  dormouse connect shop\n  dormouse connect db 15432:5432\n" +
			"  ssh -o ProxyCommand='dormouse connect --stdio %h %p' root@box",
	}
	address := cmd.Flags().String("address", "127.0.0.1", "listen on this address; whoever reaches it connects with your rights")
	stdio := cmd.Flags().Bool("stdio", false, "join one connection to standard input and output, as ssh's ProxyCommand wants")
	idle := cmd.Flags().Duration("exit-when-idle", 0, "end once there has been no connection for this long")
	return s.WithTarget(cmd, 64, func(ctx context.Context, c *command.Cluster, target v1alpha1.Sleepable, mappings []string) error {
		target, err := c.FrontOf(ctx, target)
		if err != nil {
			return err
		}
		to, err := c.DialerFor(ctx, target)
		if err != nil {
			return err
		}
		if len(mappings) == 0 {
			for _, port := range to.Ports() {
				mappings = append(mappings, strconv.Itoa(int(port)))
			}
		}
		if *stdio {
			return joinStdio(ctx, s, to, mappings)
		}
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		if *idle > 0 {
			to = whenIdle(to, *idle, stop)
		}
		forwards, ctx := errgroup.WithContext(ctx)
		for _, mapping := range mappings {
			listener, port, err := ListenFor(ctx, *address, mapping, to.Ports())
			if err != nil {
				return err
			}
			fmt.Fprintf(s.Out, "%s -> %s:%d\n", listener.Addr(), power.NameOf(target), port)
			forwards.Go(func() error { return forward(ctx, s, listener, c, target, to, port) })
		}
		return forwards.Wait()
	})
}

func joinStdio(ctx context.Context, s *command.Session, to remote.Dialer, mappings []string) error {
	port, err := strconv.ParseInt(strings.Join(mappings, " "), 10, 32)
	if err != nil || !slices.Contains(to.Ports(), int32(port)) {
		return fmt.Errorf("--stdio needs one of the ports %v", to.Ports())
	}
	stream, err := to.Dial(ctx, int32(port))
	if err != nil {
		return err
	}
	defer stream.Close()
	go func() {
		_, _ = io.Copy(stream, s.In)
		if half, ok := stream.(pipe.HalfCloser); ok {
			_ = half.CloseWrite()
		}
	}()
	_, err = io.Copy(s.Out, stream)
	return err
}

// ListenFor opens the local listener for a [LOCAL:]PORT mapping, and returns it with the target's port, which must be
// among those offered. Without LOCAL it prefers the target's port number, and falls back to any free port.
func ListenFor(ctx context.Context, address, mapping string, offered []int32) (net.Listener, int32, error) {
	parts := command.PortPattern.FindStringSubmatch(mapping)
	if parts == nil {
		return nil, 0, fmt.Errorf("%q is not a port; write PORT or LOCAL:PORT, such as 8080:80", mapping)
	}
	port, _ := strconv.ParseInt(parts[2], 10, 32)
	if err := remote.CheckPort(int32(port), offered); err != nil {
		return nil, 0, err
	}
	candidates := []string{parts[1]}
	if !strings.Contains(mapping, ":") {
		// When an adb server starts, it assumes that anything on ports 5555 to 5585 is an emulator. Avoid those, or adb
		// would list the device twice.
		candidates = []string{parts[2], "0"}
		if port >= 5555 && port <= 5585 {
			candidates[0] = strconv.Itoa(10000 + int(port))
		}
	}
	var err error
	for _, local := range candidates {
		var listener net.Listener
		listener, err = new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(address, local))
		if err == nil {
			return listener, int32(port), nil
		}
	}
	return nil, 0, fmt.Errorf("%w; choose another local port, or write :%d for any", err, port)
}

func forward(
	ctx context.Context,
	s *command.Session,
	listener net.Listener,
	c *command.Cluster,
	target v1alpha1.Sleepable,
	to remote.Dialer,
	port int32,
) error {
	return pipe.Forward(ctx, listener, func(ctx context.Context) (io.ReadWriteCloser, error) {
		// Print the target's state, because a client whose connection is held or reset cannot tell its user why.
		go func() {
			if now, err := c.Reload(ctx, target); err == nil && !now.GetPowerStatus().State.Serves() {
				fmt.Fprintln(s.Err, power.Summary(now))
			}
		}()
		return c.DialAndReport(to, port)(ctx)
	})
}
