package flows

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/rest"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/cli/importer"
	"dormouse.dev/dormouse/internal/cli/validate"
	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/engine"
	"dormouse.dev/dormouse/internal/flow/module"
	"dormouse.dev/dormouse/internal/flow/standalone"
	"dormouse.dev/dormouse/internal/flow/standard"
	"dormouse.dev/dormouse/internal/flow/trace"
	"dormouse.dev/dormouse/internal/flow/value"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/manifest"
)

// interruptGrace is how long runs in progress may take to finish after an interrupt.
const interruptGrace = 2 * time.Second

// signalChoice has the flags that choose which node to signal, and with what data.
type signalChoice struct{ target, data string }

func (c *signalChoice) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&c.target, "signal", "", "fire NODE[:PORT] (default: the flow's only signal node)")
	cmd.Flags().StringVar(&c.data, "data", "", "the context, as JSON; for a port other than _control, its whole message")
}

// resolve returns the node and port to signal, and the message to send. node is empty if --signal was not given and the
// flow has no signal node.
func (c *signalChoice) resolve(flow *v1alpha1.Flow) (node, port string, message value.Value, err error) {
	message, err = value.Parse([]byte(cmp.Or(c.data, "null")))
	if err != nil {
		return "", "", message, fmt.Errorf("--data: %w", err)
	}
	var all, signals []string
	for _, candidate := range flow.Spec.Nodes {
		all = append(all, candidate.Name)
		if candidate.Component == standard.Signal && candidate.ModuleName() == v1alpha1.StandardModule {
			signals = append(signals, candidate.Name)
		}
	}
	node, port, _ = strings.Cut(c.target, ":")
	switch {
	case c.target != "" && !slices.Contains(all, node):
		err = fmt.Errorf("the flow %s has no node %q, only %s", flow.Name, node, strings.Join(all, ", "))
	case c.target == "" && len(signals) > 1:
		err = fmt.Errorf("the flow %s has several signal nodes; choose one of %s with --signal", flow.Name, strings.Join(signals, ", "))
	case c.target == "" && len(signals) == 1:
		node = signals[0]
	}
	port = cmp.Or(port, component.ControlPort)
	if port == component.ControlPort {
		message = value.OfObject([]string{"context"}, []value.Value{message})
	}
	return node, port, message, err
}

func noSignalNode(flow *v1alpha1.Flow) error {
	return fmt.Errorf("the flow %s has no signal node; add one, or name an input with --signal NODE:PORT", flow.Name)
}

func flowRunCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use: "run FILE...", Short: "Run a flow here, with no cluster", Args: command.Arguments(1, -1),
		Long: "Run a flow here, with no cluster.\n\nIt fires the flow's signal node, prints what reaches debug nodes as lines of JSON, " +
			"and ends with the run,\n" +
			"unless the flow serves or ticks. Secrets come from the same files. Nodes that use Kubernetes use your kubeconfig.",
		Example: `  dormouse flow run examples/flows/report.yaml --data '{"csv": "name;restarts\napi;7"}'`,
	}
	var choice signalChoice
	choice.addFlags(cmd)
	name := cmd.Flags().String("flow", "", "the flow to run, if the files have several")
	address := cmd.Flags().String("address", "127.0.0.1", "the address that HTTP servers listen on")
	cmd.RunE = func(cmd *cobra.Command, paths []string) error {
		host := &standalone.Host{Connect: func(flow *v1alpha1.Flow) (*rest.Config, string, error) { return clusterForFlow(s, flow) }}
		flow, err := readFlow(cmd.Context(), s, paths, *name, host)
		if err != nil {
			return err
		}
		return runFlow(cmd.Context(), s, flow, host, &choice, *address)
	}
	return cmd
}

func clusterForFlow(s *command.Session, flow *v1alpha1.Flow) (*rest.Config, string, error) {
	c, err := s.Connect()
	if err != nil {
		return nil, "", command.Explain(err)
	}
	namespace := cmp.Or(*s.Flags.Namespace, flow.Namespace, c.Namespace)
	if flow.Spec.ServiceAccountName == "" {
		return c.Config, namespace, nil
	}
	return module.ActAs(c.Config, namespace, flow.Spec.ServiceAccountName), namespace, nil
}

// readFlow returns the named Flow from the files, or the only one if name is empty. It also loads the files' Secrets
// into host.
func readFlow(ctx context.Context, s *command.Session, paths []string, name string, host *standalone.Host) (*v1alpha1.Flow, error) {
	documents, err := manifest.ReadAll(paths, s.In)
	if err != nil {
		return nil, s.FailWith(command.Lines(err))
	}
	host.Secrets = map[string]map[string][]byte{}
	flows := map[string]*manifest.Document{}
	for _, document := range documents {
		switch {
		case len(document.Misread) > 0:
			return nil, fmt.Errorf("%s: %s", document, document.Misread[0])
		case importer.Converts(&document.Unstructured):
			return nil, fmt.Errorf("%s is another operator's; run: dormouse import %s | dormouse flow run -", document, document.File)
		case document.GetKind() == "Flow" && validate.Ours(&document.Unstructured):
			flows[document.GetName()] = document
		case document.GetKind() == "Secret":
			secret := corev1.Secret{Data: map[string][]byte{}}
			if runtime.DefaultUnstructuredConverter.FromUnstructured(document.Object, &secret) != nil {
				return nil, fmt.Errorf("%s: data must hold base64, and stringData quoted strings", document)
			}
			host.Secrets[secret.Name] = map[string][]byte{}
			maps.Copy(host.Secrets[secret.Name], secret.Data)
			for key, text := range secret.StringData {
				host.Secrets[secret.Name][key] = []byte(text)
			}
		}
	}
	known := slices.Sorted(maps.Keys(flows))
	if len(known) == 0 {
		return nil, fmt.Errorf("%s: there is no Flow in it", strings.Join(paths, ", "))
	} else if name == "" && len(known) == 1 {
		name = known[0]
	}
	if flows[name] == nil {
		return nil, fmt.Errorf("choose one of the flows %s with --flow", strings.Join(known, ", "))
	}
	validator, err := validate.New()
	if err != nil {
		return nil, err
	}
	var problems []string
	for _, problem := range validator.Check(ctx, &flows[name].Unstructured) {
		problems = append(problems, fmt.Sprintf("%s: %v", flows[name], problem))
	}
	if err := s.FailWith(problems); err != nil {
		return nil, err
	}
	flow := &v1alpha1.Flow{}
	return flow, runtime.DefaultUnstructuredConverter.FromUnstructured(flows[name].Object, flow)
}

func runFlow(
	ctx context.Context,
	s *command.Session,
	flow *v1alpha1.Flow,
	host *standalone.Host,
	choice *signalChoice,
	address string,
) error {
	node, port, message, err := choice.resolve(flow)
	if err != nil {
		return err
	}
	var printing sync.Mutex
	var failed atomic.Bool
	reportError := func(text string) {
		printing.Lock()
		defer printing.Unlock()
		failed.Store(true)
		fmt.Fprintln(s.Err, "error:", health.Plain(text))
	}
	runner := &engine.Engine{Catalog: standard.Catalog(), Host: host, Finished: func(run trace.Run) {
		for _, failure := range run.Failures {
			reportError(failure.Error())
		}
	}}
	shown := json.NewEncoder(s.Out)
	shown.SetEscapeHTML(false)
	host.OnShow = func(line engine.Shown) {
		printing.Lock()
		defer printing.Unlock()
		_ = shown.Encode(line)
	}
	host.OnChanged = func(string) {
		_, states := runner.Nodes(flow.Name)
		for name, state := range states {
			if state.Trouble != "" {
				reportError("node " + name + ": " + state.Trouble)
			}
		}
	}
	endpoints := &engine.Endpoints{Engine: runner, Host: address}
	longRunning, err := startFlow(ctx, s, flow, endpoints)
	switch {
	case err != nil:
		return err
	case node != "":
		// A component's failure has already been printed when its run finished.
		if _, err := runner.Signal(ctx, flow.Name, node, port, message); err != nil {
			if _, printed := errors.AsType[*component.Failure](err); !printed {
				return err
			}
		}
	case !longRunning || choice.data != "":
		return noSignalNode(flow)
	}
	if longRunning {
		<-ctx.Done()
	}
	interrupted := runner.Drain(ctx) != nil
	closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), interruptGrace)
	defer cancel()
	endpoints.Close(closing)
	runner.Remove(flow.Name)
	if !longRunning && (interrupted || failed.Load()) {
		return command.ExitStatus(1)
	}
	return nil
}

// startFlow starts flow in the local engine. It reports whether the flow keeps running by itself, as one with an HTTP
// server or a ticker does.
func startFlow(ctx context.Context, s *command.Session, flow *v1alpha1.Flow, endpoints *engine.Endpoints) (longRunning bool, err error) {
	flow.UID = uuid.NewUUID()
	if flow.Spec.Durable {
		flow.Spec.Durable = false
		fmt.Fprintln(s.Err, "warning: there is no store here, so the flow runs as if it were not durable")
	}
	var problems []string
	for _, node := range flow.Spec.Nodes {
		if node.ModuleName() != v1alpha1.StandardModule {
			problems = append(
				problems,
				fmt.Sprintf("node %s: the module %s runs only in a cluster; apply the flow there", node.Name, node.Module),
			)
		}
	}
	for _, problem := range endpoints.Engine.Apply(ctx, flow) {
		problems = append(problems, problem.String())
	}
	if err := s.FailWith(problems); err != nil {
		return false, err
	}
	_, states := endpoints.Engine.Nodes(flow.Name)
	ports := map[string]int32{}
	for _, node := range flow.Spec.Nodes {
		state := states[node.Name]
		longRunning = longRunning || state.HTTP != nil || state.Lead != nil
		if state.HTTP != nil {
			ports[node.Name] = cmp.Or(node.Expose, &v1alpha1.NodeExposure{}).Port
		}
	}
	for node, err := range endpoints.Sync(ctx, flow.Name, ports) {
		return false, fmt.Errorf("node %s: %w; change expose.port, or remove it to take any free port", node, err)
	}
	for _, node := range slices.Sorted(maps.Keys(ports)) {
		fmt.Fprintf(s.Err, "node %s is listening on http://%s\n", node, endpoints.Address(flow.Name, node))
	}
	endpoints.Engine.Lead(ctx)
	return longRunning, nil
}
