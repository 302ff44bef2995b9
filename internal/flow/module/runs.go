package module

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/engine"
	"dormouse.dev/dormouse/internal/flow/names"
	"dormouse.dev/dormouse/internal/flow/store"
	"dormouse.dev/dormouse/internal/flow/trace"
	"dormouse.dev/dormouse/internal/power/control"
	"dormouse.dev/dormouse/internal/reconcile/pods"
	"dormouse.dev/dormouse/internal/reconcile/restore"
)

// keyHeader proves that the caller can read the namespace's identity. The API server's proxy passes on no certificate.
const keyHeader = "Dormouse-Flow-Key"

func keyOf(identity *tls.Config) string {
	private, _ := x509.MarshalPKCS8PrivateKey(identity.Certificates[0].PrivateKey)
	sum := sha256.Sum256(append([]byte("runs/v1/"), private...))
	return hex.EncodeToString(sum[:])
}

// answer is the body of every response.
type answer struct {
	Runs    []trace.Run `json:"runs,omitempty"`
	Retried int         `json:"retried,omitempty"`
	Error   string      `json:"error,omitempty"`
}

func (r *replica) runsServer() *http.Server {
	mux := http.NewServeMux()
	key := []byte(keyOf(r.identity))
	handle := func(pattern string, serve func(*http.Request) (answer, error)) {
		mux.HandleFunc(pattern, func(response http.ResponseWriter, request *http.Request) {
			if subtle.ConstantTimeCompare([]byte(request.Header.Get(keyHeader)), key) != 1 {
				http.Error(response, "this needs the namespace's key; use dormouse flow runs", http.StatusForbidden)
				return
			}
			result, err := serve(request)
			if err != nil {
				result.Error = err.Error()
			}
			response.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(response).Encode(result)
		})
	}
	onStore := func(pattern string, serve func(*http.Request, *store.Store) (answer, error)) {
		handle(pattern, func(request *http.Request) (answer, error) {
			open, err := r.durable.connect(request.Context())
			if err != nil {
				return answer{}, fmt.Errorf("reaching the store: %w", err)
			}
			return serve(request, open)
		})
	}
	handle("GET /v1/flows/{name}/runs", func(request *http.Request) (answer, error) {
		return answer{Runs: r.recorder.Runs(request.PathValue("name"))}, nil
	})
	onStore("GET /v1/failed/{id}", func(request *http.Request, open *store.Store) (result answer, err error) {
		result.Runs, err = open.Failed(request.Context(), request.PathValue("id"))
		return result, err
	})
	onStore("POST /v1/failed/{id}/{run}/retry", func(request *http.Request, open *store.Store) (result answer, err error) {
		var run engine.RunID
		err = run.UnmarshalText([]byte(request.PathValue("run")))
		if err == nil {
			result.Retried, err = open.Retry(request.Context(), request.PathValue("id"), run)
		}
		return result, err
	})
	return &http.Server{
		Handler:           mux,
		ReadHeaderTimeout: 10 * time.Second,
		TLSConfig:         &tls.Config{MinVersion: tls.VersionTLS13, Certificates: r.identity.Certificates},
	}
}

// Runs reads the runs of one flow from the replicas of its modules, by way of the API server.
type Runs struct {
	flow     *v1alpha1.Flow
	proxy    rest.Interface
	key      string
	replicas []corev1.Pod
}

// RunsOf finds the replicas that have the runs of flow.
func RunsOf(ctx context.Context, config *rest.Config, api client.Client, flow *v1alpha1.Flow) (*Runs, error) {
	var list corev1.PodList
	if err := api.List(ctx, &list, client.InNamespace(flow.Namespace), client.HasLabels{v1alpha1.LabelFlowModule}); err != nil {
		return nil, err
	}
	replicas := slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool {
		return !pods.Ready(&pod) || pod.DeletionTimestamp != nil || !slices.ContainsFunc(flow.Spec.Nodes, func(node v1alpha1.Node) bool {
			return pods.WorkloadKey(&pod) == "Deployment/"+names.Module(node.ModuleName())
		})
	})
	if len(replicas) == 0 {
		return nil, fmt.Errorf("no module of the flow %s is running; kubectl get flow %[1]s says why", flow.Name)
	}
	identity, err := control.LoadIdentity(ctx, api, flow.Namespace)
	if err != nil {
		return nil, fmt.Errorf("reading runs needs the right to get the Secret %s: %w",
			control.IdentitySecret, cmp.Or(errors.Unwrap(err), err))
	}
	core, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return &Runs{flow: flow, proxy: core.RESTClient(), key: keyOf(identity), replicas: replicas}, nil
}

func (r *Runs) ask(ctx context.Context, pod *corev1.Pod, method string, path ...string) (result answer, err error) {
	body, err := r.proxy.Verb(method).Namespace(pod.Namespace).Resource("pods").Name("https:"+pod.Name+":"+strconv.Itoa(names.RunsPort)).
		SubResource("proxy").Suffix(append([]string{"v1"}, path...)...).SetHeader(keyHeader, r.key).DoRaw(ctx)
	if err == nil {
		err = json.Unmarshal(body, &result)
	}
	if err == nil && result.Error != "" {
		err = errors.New(result.Error)
	}
	if err != nil {
		err = fmt.Errorf("asking pod %s: %w", pod.Name, err)
	}
	return result, err
}

// List returns the recent runs, and those whose failed steps are in the store. It goes on after an error.
func (r *Runs) List(ctx context.Context) (_ []trace.Run, err error) {
	var parts []trace.Run
	gather := func(result answer, askErr error) {
		parts = append(parts, result.Runs...)
		err = errors.Join(err, askErr)
	}
	for i := range r.replicas {
		gather(r.ask(ctx, &r.replicas[i], http.MethodGet, "flows", r.flow.Name, "runs"))
	}
	if r.flow.Spec.Durable {
		gather(r.ask(ctx, &r.replicas[0], http.MethodGet, "failed", string(restore.ID(r.flow))))
	}
	return trace.Merge(parts), err
}

// Retry queues the failed steps of a durable run again, and counts them.
func (r *Runs) Retry(ctx context.Context, run string) (int, error) {
	result, err := r.ask(ctx, &r.replicas[0], http.MethodPost, "failed", string(restore.ID(r.flow)), run, "retry")
	return result.Retried, err
}
