package sdk

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/go-logr/logr"
	"github.com/spf13/pflag"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"dormouse.dev/dormouse/internal/flow/module"
)

// Main runs components until the process receives SIGTERM or SIGINT. It reads the flags that the controller passes to a
// FlowModule's image, logs as JSON, and exits with status 1 if it cannot run.
func Main(version string, components ...Component) {
	handler := slog.NewJSONHandler(os.Stderr, nil)
	slog.SetDefault(slog.New(handler))
	log.SetLogger(logr.FromSlogHandler(handler))
	klog.SetSlogLogger(slog.Default())
	if err := run(module.Options{Version: version, Components: components}); err != nil {
		slog.Error("the module cannot run", "error", err)
		os.Exit(1)
	}
}

func run(options module.Options) error {
	flags := pflag.NewFlagSet(os.Args[0], pflag.ExitOnError)
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	options.AddFlags(flags)
	flags.StringVar(&options.Namespace, "namespace", "default", "the namespace of its FlowModule")
	flags.StringVar(&rules.ExplicitPath, "kubeconfig", "", "for running outside the cluster")
	// A newer controller may pass flags that this version of the SDK does not know.
	flags.ParseErrorsAllowlist.UnknownFlags = true
	if err := flags.Parse(os.Args[1:]); err != nil {
		return err
	}
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{}).ClientConfig()
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	return module.Run(ctx, config, options)
}
