package servers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/cli/install"
	"dormouse.dev/dormouse/internal/controller"
	"dormouse.dev/dormouse/internal/controller/route"
	"dormouse.dev/dormouse/internal/gateway"
	"dormouse.dev/dormouse/internal/power/savings"
	"dormouse.dev/dormouse/internal/reconcile/footprint"
)

// ServerAnnotation marks a command as a server, which writes JSON logs to standard error.
const ServerAnnotation = "server"

const defaultGateway = "dormouse-gateway"

// LogAsServer sends the logs of slog, controller-runtime and klog to one writer, as JSON.
func LogAsServer(to io.Writer) {
	handler := slog.NewJSONHandler(to, nil)
	slog.SetDefault(slog.New(handler))
	log.SetLogger(logr.FromSlogHandler(handler))
	klog.SetSlogLogger(slog.Default())
}

// serverCommand returns a command that runs in Dormouse's own namespace.
func serverCommand(
	s *command.Session,
	use, short string,
	run func(ctx context.Context, c *command.Cluster, namespace string) error,
) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short, Args: command.Arguments(0, 0), Annotations: map[string]string{ServerAnnotation: "true"},
		RunE: func(cmd *cobra.Command, _ []string) error {
			c, err := s.Connect()
			if err != nil {
				return err
			}
			go footprint.Keep(cmd.Context())
			return run(cmd.Context(), c, cmp.Or(*s.Flags.Namespace, install.DefaultNamespace))
		},
	}
}

// Commands returns the commands that run Dormouse's servers, the chart's hooks and the helpers inside pods.
func Commands(s *command.Session) []*cobra.Command {
	return append(linuxCommands(s),
		controllerCommand(s),
		gatewayCommand(s),
		consoleCommand(s),
		moduleCommand(s),
		flowStoreCommand(s),
		flowScriptCommand(s),
		bypassCommand(s),
		removeFinalizersCommand(s),
		helloCommand(s),
		shopCommand(s),
		idleCommand(),
	)
}

func controllerCommand(s *command.Session) *cobra.Command {
	options := controller.Options{Settings: route.Settings{Ports: route.PortRange{First: 20000, Last: 29999}}}
	cmd := serverCommand(s, "controller", "Run the reconcilers (the chart does this)",
		func(ctx context.Context, c *command.Cluster, namespace string) error {
			options.Namespace = namespace
			if len(options.Gateways) == 0 || options.Workers < 1 {
				return errors.New("--gateways needs a name, and --workers must be at least 1")
			}
			if (options.Android || options.Machines || options.Devenvs || options.Flows) && options.Image == "" {
				return errors.New("--android, --machines, --devenvs and --flows need --image, which is Dormouse's own")
			}
			if err := savings.CheckPrices(options.Savings.Prices); err != nil {
				return err
			}
			return controller.Run(ctx, c.Config, options)
		})
	flags := cmd.Flags()
	flags.BoolVar(&options.Applications, "applications", true, "reconcile Applications")
	flags.BoolVar(&options.Android, "android", false, "reconcile RedroidInstances and RedroidTasks")
	flags.BoolVar(&options.Machines, "machines", false, "reconcile Instances, and their Fleets, Disks and Networks")
	flags.BoolVar(&options.Devenvs, "devenvs", false, "reconcile Devenvs")
	flags.StringVar(&options.DevenvSettings, "devenv-settings", "{}", "the chart's values under devenvs, as JSON")
	flags.BoolVar(&options.Flows, "flows", false, "reconcile Flows, and their modules, projects, signals and trackers")
	flags.BoolVar(&options.Environments, "environments", true, "reconcile Environments and their templates")
	flags.BoolVar(&options.Previews, "previews", false, "reconcile Previews and their classes")
	flags.StringVar(&options.ShareSettings, "share-settings", "{}", "the chart's values under environments.share, as JSON")
	flags.StringVar(&options.Image, "image", "", "Dormouse's own image, for its helpers in other pods")
	flags.DurationVar(&options.DozeAfter, "doze-after", 0, "the default of spec.sleep.dozeAfter (default: nothing dozes)")
	prices := &options.Savings.Prices
	flags.StringVar(&prices.CPUHour, "cpu-price", savings.DefaultPrices.CPUHour, "the price of one CPU for an hour")
	flags.StringVar(&prices.MemoryGiBHour, "memory-price", savings.DefaultPrices.MemoryGiBHour, "the price of one GiB for an hour")
	flags.StringVar(&prices.Currency, "currency", savings.DefaultPrices.Currency, "the currency of those prices")
	flags.StringSliceVar(&options.Savings.Labels, "savings-labels", []string{"team"}, "the labels by which savings can be grouped")
	flags.DurationVar(&options.SavingsPeriod, "savings-period", 5*time.Minute, "how often the record of savings is written")
	flags.BoolVar(&options.OpenShift, "openshift", false, "leave users and default certificates to OpenShift")
	flags.StringSliceVar(&options.Watched, "watch-namespaces", nil, "reconcile only these namespaces, and its own")
	flags.IntVar(&options.Workers, "workers", 16, "objects of one kind to reconcile at a time")
	flags.StringSliceVar(&options.Gateways, "gateways", []string{defaultGateway}, "the gateways, in the order that they are filled")
	flags.Var(&options.Ports, "gateway-ports", "the ports of each gateway")
	flags.IntVar(&options.PortsPerNamespace, "ports-per-namespace", 0,
		"the most gateway ports that one namespace may hold (default: a quarter of --gateway-ports)")
	flags.DurationVar(&options.PortRest, "port-rest", 10*time.Minute, "how long a freed port stays unused")
	flags.BoolVar(&options.MirrorPolicies, "gateway-network-policies", false,
		"repeat each target's allowFrom in a NetworkPolicy on the gateway")
	flags.BoolVar(&options.LeaderElection, "leader-elect", true, "reconcile only while holding the leader's Lease")
	flags.StringVar(&options.MetricsAddress, "metrics-address", ":9090", "where to serve /metrics, or 0 for nowhere")
	flags.StringVar(&options.HealthAddress, "health-address", ":8081", "where to serve /healthz and /readyz, or 0 for nowhere")
	return cmd
}

func gatewayCommand(s *command.Session) *cobra.Command {
	options := gateway.Options{Limits: gateway.DefaultLimits}
	limits := &options.Limits
	cmd := serverCommand(s, "gateway", "Run a replica of the gateway (the chart does this)",
		func(ctx context.Context, c *command.Cluster, namespace string) error {
			options.Namespace = namespace
			if min(options.Threads, limits.Connections, limits.Held, limits.HeldPerTarget, limits.WakesPerNamespace) < 1 {
				return errors.New("--threads and each --max flag must be at least 1")
			}
			return gateway.Run(ctx, c.Config, options)
		})
	flags := cmd.Flags()
	flags.StringVar(&options.Name, "name", defaultGateway, "the gateway that this is a replica of")
	flags.StringVar((*string)(&options.PodUID), "pod-uid", "", "this replica's pod, which it waits to see unlisted before it stops")
	flags.StringVar(&options.Address, "address", "", "listen on this address only")
	flags.IntVar(&options.Threads, "threads", 2, "event loops")
	flags.IntVar(&limits.Connections, "max-connections", limits.Connections, "connections of any kind")
	flags.IntVar(&limits.Held, "max-held", limits.Held, "connections that wait for a backend")
	flags.IntVar(&limits.HeldPerTarget, "max-held-per-target", limits.HeldPerTarget, "connections that wait for one target")
	flags.IntVar(&limits.WakesPerNamespace, "max-wakes-per-namespace", limits.WakesPerNamespace,
		"targets of one namespace that are being woken")
	flags.DurationVar(&options.Linger, "linger", 15*time.Second, "how long a port stays open after the last EndpointSlice that led to it")
	flags.DurationVar(&options.DrainTimeout, "drain-timeout", 10*time.Minute, "how long to wait for connections when shutting down")
	return cmd
}

// idleCommand does nothing until it is stopped. It runs in the pod that reserves a guest's memory on its node.
func idleCommand() *cobra.Command {
	return &cobra.Command{Use: "idle", Hidden: true, Run: func(cmd *cobra.Command, _ []string) { <-cmd.Context().Done() }}
}

// helloCommand is the demo's web server. It is built in, so that the demo needs no registry.
func helloCommand(s *command.Session) *cobra.Command {
	return &cobra.Command{Use: "hello", Hidden: true, RunE: func(cmd *cobra.Command, _ []string) error {
		pod, _ := os.Hostname()
		server := &http.Server{
			Addr:              ":8080",
			ReadHeaderTimeout: time.Minute,
			Handler: http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
				fmt.Fprintf(s.Out, "%s %q\n", request.Method, request.URL.Path)
				fmt.Fprintln(response, "Hello from", pod)
			}),
		}
		context.AfterFunc(cmd.Context(), func() { _ = server.Close() })
		fmt.Fprintln(s.Out, "listening on", server.Addr)
		if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	}}
}
