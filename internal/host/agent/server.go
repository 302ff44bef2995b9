package agent

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/coder/websocket"
	"github.com/klauspost/compress/gzip"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	authenticationv1 "k8s.io/api/authentication/v1"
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

// maxSecrets is room for three Secrets of the largest size, in base64.
const maxSecrets = 5 << 20

func (a *Agent) serve(ctx context.Context, secure *tls.Config) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(a.Address, strconv.Itoa(a.Port)))
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc(control.SecretsPattern, a.onlyDormouse(a.takeSecrets))
	mux.HandleFunc(control.PortPattern, a.onlyDormouse(func(response http.ResponseWriter, request *http.Request) {
		port, _ := strconv.ParseUint(request.PathValue("port"), 10, 16)
		a.open(response, request, &runtimev1.Target{Kind: runtimev1.Target_KIND_PORT, Id: request.PathValue("id"), Port: uint32(port)})
	}))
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

// fromDormouse reports whether the caller has proved to have the key of the certificate that the controller has put in the Fleet.
func (a *Agent) fromDormouse(request *http.Request) bool {
	var fleet v1alpha1.Fleet
	if len(request.TLS.PeerCertificates) == 0 ||
		a.Get(request.Context(), client.ObjectKey{Name: a.Fleet}, &fleet, client.UnsafeDisableDeepCopy) != nil {
		return false
	}
	trusted, _ := pem.Decode([]byte(fleet.Status.ClientCertificate))
	return trusted != nil && bytes.Equal(trusted.Bytes, request.TLS.PeerCertificates[0].Raw)
}

func (a *Agent) onlyDormouse(serve http.HandlerFunc) http.HandlerFunc {
	return func(response http.ResponseWriter, request *http.Request) {
		if !a.fromDormouse(request) {
			http.Error(response, "this is only for Dormouse's controller and gateways", http.StatusUnauthorized)
			return
		}
		serve(response, request)
	}
}

func (a *Agent) takeSecrets(response http.ResponseWriter, request *http.Request) {
	var secrets v1alpha1.InstanceSecrets
	id := request.PathValue("id")
	instance := kube.Requests(request.Context(), a, &v1alpha1.InstanceList{}, client.MatchingFields{idIndex: id})
	if len(instance) == 0 || json.NewDecoder(http.MaxBytesReader(response, request.Body, maxSecrets)).Decode(&secrets) != nil {
		http.Error(response, "there is no such Instance here, or these are not its secrets", http.StatusBadRequest)
		return
	}
	a.secrets.Store(types.UID(id), secrets)
	a.visit(request.Context(), instance...)
	response.WriteHeader(http.StatusNoContent)
}

// identify returns nil for a caller who has not said who they are, or has lied.
func (a *Agent) identify(request *http.Request) *authorizationv1.SubjectAccessReviewSpec {
	if a.fromDormouse(request) {
		var user control.User
		if json.Unmarshal([]byte(request.Header.Get(control.UserHeader)), &user) != nil {
			return nil
		}
		return &authorizationv1.SubjectAccessReviewSpec{User: user.Name, Groups: user.Groups}
	}
	token, bears := strings.CutPrefix(request.Header.Get("Authorization"), "Bearer ")
	review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}
	if !bears || a.Create(request.Context(), review) != nil || !review.Status.Authenticated {
		return nil
	}
	user := review.Status.User
	subject := &authorizationv1.SubjectAccessReviewSpec{
		User:   user.Username,
		Groups: user.Groups,
		UID:    user.UID,
		Extra:  map[string]authorizationv1.ExtraValue{},
	}
	for key, values := range user.Extra {
		subject.Extra[key] = authorizationv1.ExtraValue(values)
	}
	return subject
}

var accesses = map[string]runtimev1.Target_Kind{
	"instances/console": runtimev1.Target_KIND_CONSOLE, "instances/log": runtimev1.Target_KIND_LOG,
	"disks/export": runtimev1.Target_KIND_DISK_READ, "disks/import": runtimev1.Target_KIND_DISK_WRITE,
}

// serveUser asks the API server about the caller's right to this one object.
func (a *Agent) serveUser(response http.ResponseWriter, request *http.Request) {
	subject := a.identify(request)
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
	review := (&authorizationv1.SubjectAccessReview{Spec: *subject})
	if a.Create(request.Context(), review) != nil || !review.Status.Allowed {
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
		http.Error(response, "this host has no such thing", http.StatusNotFound)
		return
	}
	if kind == runtimev1.Target_KIND_LOG && request.URL.Query().Has("follow") {
		kind = runtimev1.Target_KIND_LOG_FOLLOW
	}
	a.open(response, request, &runtimev1.Target{Kind: kind, Id: string(cmp.Or(instance.Status.ID, disk.Status.ID))})
}

func (a *Agent) open(response http.ResponseWriter, request *http.Request, target *runtimev1.Target) {
	inner, err := runtimev1.OpenStream(request.Context(), a.runtime, target)
	if err != nil {
		code := map[codes.Code]int{codes.Aborted: http.StatusBadGateway, codes.FailedPrecondition: http.StatusConflict}[status.Code(err)]
		http.Error(response, status.Convert(err).Message(), cmp.Or(code, http.StatusServiceUnavailable))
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
	case runtimev1.Target_KIND_DISK_READ:
		_ = outer.WritePacked(inner)
	case runtimev1.Target_KIND_DISK_WRITE:
		// The answer is empty if it worked, and otherwise says why not.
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
	// A write gives io.EOF once the runtime has refused, and Wait then says why.
	if _, err := io.CopyBuffer(to, struct{ io.Reader }{unpacked}, make([]byte, 256<<10)); err != nil && !errors.Is(err, io.EOF) {
		return fmt.Errorf("the data is damaged or cut short, so the disk is left as it was: %w", err)
	}
	_ = to.CloseWrite()
	return to.Wait()
}
