package console

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/cli/console/rbac"
	"dormouse.dev/dormouse/internal/cli/console/signin"
	"dormouse.dev/dormouse/internal/client/remote"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

const (
	// requestsPerSecond is how fast the console asks the API server for one person.
	requestsPerSecond = 50
	// keptClients is for how many people a client is kept.
	keptClients = 500
	// rightsTimeout is how long the API server may take to let the console act as someone new.
	rightsTimeout = 10 * time.Second
)

// SharedOptions say where the shared console runs.
type SharedOptions struct {
	signin.Settings
	// Namespace is Dormouse's own, and Address the one to listen on.
	Namespace, Address string
}

// shared is the console that a whole team uses. It watches the cluster once, under its own account, and shows each person
// the part that they may see.
type shared struct {
	SharedOptions
	config  *rest.Config
	own     client.WithWatch
	board   *board
	rules   *rbac.Rules
	signIn  *signin.Service
	clients *lru.Cache
}

// RunShared serves the shared console until ctx is done.
func RunShared(ctx context.Context, config *rest.Config, options SharedOptions) (err error) {
	if err := options.Check(); err != nil {
		return err
	}
	config = rest.CopyConfig(config)
	config.QPS = 4 * requestsPerSecond
	config.Burst = 8 * requestsPerSecond
	s := &shared{SharedOptions: options, config: config, board: newBoard(), clients: lru.New(keptClients)}
	s.own, err = client.NewWithWatch(config, client.Options{Scheme: kube.Scheme()})
	if err != nil {
		return err
	}
	s.rules, err = rbac.Watch(ctx, config, s.board.rightsChanged)
	if err != nil {
		return err
	}
	s.signIn, err = signin.New(ctx, &s.Settings, s.own, s.Namespace)
	if err != nil {
		return err
	}
	s.signIn.AwaitRights = s.awaitRights
	s.signIn.Hosts = s
	(&watches{api: s.own, board: s.board}).start(ctx)
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", s.Address)
	if err != nil {
		return err
	}
	return serve(ctx, listener, s.handler())
}

func (s *shared) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/healthz", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("/readyz", func(response http.ResponseWriter, _ *http.Request) {
		// Until then it would turn visitors away from hosts that it has yet to read of.
		if s.board.isLoading() {
			response.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	mux.Handle(signin.CheckPath, s.signIn.ForwardAuth())
	pages, api := s.signIn.Pages(), routes()
	mux.HandleFunc("/", func(response http.ResponseWriter, request *http.Request) {
		switch origin := request.Header.Get("Origin"); {
		case !strings.HasSuffix(s.URL, "://"+request.Host):
			writeError(response, httpError{http.StatusMisdirectedRequest, "the console answers only as " + s.URL})
		case strings.HasPrefix(request.URL.Path, "/auth/"):
			pages.ServeHTTP(response, request)
		case origin != "" && origin != s.URL:
			writeError(response, httpError{http.StatusForbidden, "the console answers only its own pages"})
		case isPublic(request):
			api.ServeHTTP(response, request)
		default:
			s.serveSignedIn(api, response, request)
		}
	})
	return mux
}

// serveSignedIn ends a request that lasts, such as a log, when its session ends.
func (s *shared) serveSignedIn(api http.Handler, response http.ResponseWriter, request *http.Request) {
	signedIn, token, err := s.signIn.SessionOf(request)
	asksForToken := request.Method == http.MethodGet && request.URL.Path == sessionPath
	if err == nil && !asksForToken && !equalSecrets(tokenOf(request), token) {
		err = signin.ErrSignedOut
	}
	var cluster *remote.Cluster
	if err == nil {
		cluster, err = s.actAs(signedIn.Person)
	}
	if err != nil {
		writeError(response, err)
		return
	}
	ctx, cancel := context.WithCancel(request.Context())
	defer cancel()
	go func() {
		for pause(ctx, signin.Recheck); ctx.Err() == nil; pause(ctx, signin.Recheck) {
			if errors.Is(s.signIn.Check(ctx, signedIn), signin.ErrSignedOut) {
				cancel()
			}
		}
	}()
	rights := watchedRights{s.rules, signedIn.Person}
	api.ServeHTTP(response, request.WithContext(withCaller(ctx, &caller{
		Cluster: cluster,
		rights:  rights,
		board:   s.board,
		records: s.own,
		signOut: func(ctx context.Context) error { return s.signIn.SignOut(ctx, signedIn) },
		describe: func() session {
			return session{Token: token, Namespace: rights.home(), User: signedIn.Name, Groups: signedIn.Groups}
		},
	})))
}

// actAs returns a connection that impersonates the person.
func (s *shared) actAs(person rbac.Person) (*remote.Cluster, error) {
	key := fmt.Sprintf("%q", person)
	if known, ok := s.clients.Get(key); ok {
		return known.(*remote.Cluster), nil
	}
	config := rest.CopyConfig(s.config)
	config.QPS = requestsPerSecond
	config.Burst = 2 * requestsPerSecond
	config.Impersonate = rest.ImpersonationConfig{UserName: person.Name, Groups: person.Groups}
	api, err := client.New(config, client.Options{Scheme: s.own.Scheme(), Mapper: s.own.RESTMapper()})
	if err != nil {
		return nil, err
	}
	cluster := &remote.Cluster{Client: client.WithFieldOwner(api, "dormouse-console"), Config: config, Progress: io.Discard}
	s.clients.Add(key, cluster)
	return cluster, nil
}

func (s *shared) awaitRights(ctx context.Context, person rbac.Person) error {
	cluster, err := s.actAs(person)
	if err != nil {
		return err
	}
	waitErr := wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, rightsTimeout, true, func(ctx context.Context) (bool, error) {
		_, err = kube.WhoAmI(ctx, cluster)
		return !apierrors.IsForbidden(err), nil
	})
	return errors.Join(err, waitErr)
}

// Admits implements signin.Hosts. Whoever may see an Environment or a preview may visit its hosts.
func (s *shared) Admits(person rbac.Person, host string) (address string) {
	rights := watchedRights{s.rules, person}
	address, owners := s.board.ownersOf(host)
	for _, owner := range owners {
		mayVisit := rights.allowsNow(action("get", owner.Kind, owner.rightsNamespace(), owner.Name))
		if owner.Kind == "Preview" {
			mayVisit = mayVisit || rights.allowsNow(action("list", "SleepGroup", owner.Name, ""))
		}
		if !mayVisit {
			return ""
		}
	}
	return address
}
