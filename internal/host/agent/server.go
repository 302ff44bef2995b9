package agent

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/coder/websocket"
	"github.com/klauspost/compress/gzip"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/gateway/tunnel"
	"dormouse.dev/dormouse/internal/netutil/pipe"
	"dormouse.dev/dormouse/internal/power/control"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// maxSecrets limits the body of a request with secrets. It is enough for three Secrets of the largest size, in base64.
const maxSecrets = 5 << 20

func (a *Agent) serve(ctx context.Context, secure *tls.Config) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(a.Address, strconv.Itoa(a.Port)))
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc(control.SecretsPattern, a.onlyDormouse(a.receiveSecrets))
	mux.HandleFunc(control.PortPattern, a.onlyDormouse(func(response http.ResponseWriter, request *http.Request) {
		port, _ := strconv.ParseUint(request.PathValue("port"), 10, 16)
		a.open(response, request, &runtimev1.Target{Kind: runtimev1.Target_KIND_PORT, Id: request.PathValue("id"), Port: uint32(port)})
	}))
	mux.HandleFunc(control.CopyPattern, a.onlyDormouse(a.serveCopy))
	mux.HandleFunc(control.AccessPattern, a.serveUser)
	server := &http.Server{
		Handler:           mux,
		ReadHeaderTimeout: 5 * time.Second,
		IdleTimeout:       time.Minute,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ErrorLog:          slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug),
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	if err := server.Serve(tls.NewListener(listener, secure)); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (a *Agent) receiveSecrets(response http.ResponseWriter, request *http.Request) {
	var secrets v1alpha1.InstanceSecrets
	id := request.PathValue("id")
	instance := kube.Requests(request.Context(), a, &v1alpha1.InstanceList{}, client.MatchingFields{idIndex: id})
	if len(instance) == 0 || json.NewDecoder(http.MaxBytesReader(response, request.Body, maxSecrets)).Decode(&secrets) != nil {
		http.Error(response, "there is no such Instance here, or these are not its secrets", http.StatusBadRequest)
		return
	}
	a.secrets.Store(types.UID(id), secrets)
	a.enqueue(request.Context(), instance...)
	response.WriteHeader(http.StatusNoContent)
}

var accesses = map[string]runtimev1.Target_Kind{
	"instances/console": runtimev1.Target_KIND_CONSOLE,
	"instances/log":     runtimev1.Target_KIND_LOG,
	"instances/export":  runtimev1.Target_KIND_ROOT_READ,
	"disks/export":      runtimev1.Target_KIND_DISK_READ,
	"disks/import":      runtimev1.Target_KIND_DISK_WRITE,
}

// serveUser serves a console, a log or a disk's data, after a SubjectAccessReview for this one object.
func (a *Agent) serveUser(response http.ResponseWriter, request *http.Request) {
	subject := a.authenticate(request)
	if subject == nil {
		response.Header().Set("WWW-Authenticate", "Bearer")
		http.Error(response, "show a bearer token that the cluster accepts", http.StatusUnauthorized)
		return
	}
	resource := request.PathValue("resource")
	access := request.PathValue("access")
	key := client.ObjectKey{Namespace: request.PathValue("namespace"), Name: request.PathValue("name")}
	subject.ResourceAttributes = &authorizationv1.ResourceAttributes{
		Verb:        "create",
		Group:       v1alpha1.GroupVersion.Group,
		Resource:    resource,
		Subresource: access,
		Namespace:   key.Namespace,
		Name:        key.Name,
	}
	review := &authorizationv1.SubjectAccessReview{Spec: *subject}
	if err := a.Create(request.Context(), review); err != nil || !review.Status.Allowed {
		http.Error(response, "you may not; ask for the verb create on "+resource+"/"+access, http.StatusForbidden)
		return
	}
	instance := &v1alpha1.Instance{}
	disk := &v1alpha1.Disk{}
	object := client.Object(instance)
	kind := accesses[resource+"/"+access]
	if resource == "disks" {
		object = disk
	}
	if kind == 0 || a.Get(request.Context(), key, object) != nil {
		http.Error(response, "this host has no such machine or disk", http.StatusNotFound)
		return
	}
	if kind == runtimev1.Target_KIND_DISK_WRITE && a.isBeingCopied(request.Context(), disk) {
		http.Error(response, "the disk is moving to another host; wait for that to end", http.StatusConflict)
		return
	}
	if kind == runtimev1.Target_KIND_LOG && request.URL.Query().Has("follow") {
		kind = runtimev1.Target_KIND_LOG_FOLLOW
	}
	a.open(response, request, &runtimev1.Target{Kind: kind, Id: string(cmp.Or(instance.Status.ID, disk.Status.ID))})
}

// httpStatusOf returns the HTTP status for a stream that the runtime has refused to open.
func httpStatusOf(err error) int {
	switch status.Code(err) {
	case codes.Aborted:
		return http.StatusBadGateway
	case codes.FailedPrecondition:
		return http.StatusConflict
	default:
		return http.StatusServiceUnavailable
	}
}

// open upgrades the request to a WebSocket, and joins that to a stream of the runtime.
func (a *Agent) open(response http.ResponseWriter, request *http.Request, target *runtimev1.Target) {
	inner, err := runtimev1.OpenStream(request.Context(), a.runtime, target)
	if err != nil {
		http.Error(response, status.Convert(err).Message(), httpStatusOf(err))
		return
	}
	defer inner.Close()
	socket, err := websocket.Accept(response, request, nil)
	if err != nil {
		return
	}
	outer := tunnel.NewStream(request.Context(), socket)
	defer outer.Close()
	switch target.GetKind() {
	case runtimev1.Target_KIND_DISK_READ, runtimev1.Target_KIND_ROOT_READ:
		_ = outer.WritePacked(inner)
	case runtimev1.Target_KIND_DISK_WRITE:
		// The reply is empty on success, and otherwise has the error's message.
		if err := unpackDisk(inner, outer); err != nil {
			_, _ = io.WriteString(outer, status.Convert(err).Message())
		}
		_ = outer.CloseWrite()
		_, _ = io.Copy(io.Discard, outer)
	default:
		pipe.Join(outer, inner)
	}
}

func unpackDisk(to *runtimev1.Stream, from io.Reader) error {
	unpacked, err := gzip.NewReader(from)
	if err != nil {
		return err
	}
	// A write returns io.EOF once the runtime has rejected the stream, and Wait then returns the reason.
	if _, err := io.CopyBuffer(to, struct{ io.Reader }{unpacked}, make([]byte, 256<<10)); err != nil && !errors.Is(err, io.EOF) {
		return fmt.Errorf("the data is damaged or cut short, so the disk is left as it was: %w", err)
	}
	_ = to.CloseWrite()
	return to.Wait()
}
