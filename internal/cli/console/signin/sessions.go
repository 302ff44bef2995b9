package signin

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/console/rbac"
)

const (
	// Recheck is how long a replica trusts what it has read of a session, and so how late it may learn of a sign-out.
	Recheck = 3 * time.Second
	// sweepPeriod is how often expired sessions are deleted.
	sweepPeriod = time.Minute
	// maxRemembered bounds the sessions in a replica's memory, and maxPerPerson those of one person in the cluster.
	maxRemembered = 5000
	maxPerPerson  = 20

	// peopleRole is the ClusterRole that lets the console act as those who are signed in, and as nobody else. RBAC cannot
	// grant every name but some, so the console lists the names there itself. An admission policy keeps system names out.
	peopleRole = "dormouse-console-people"
)

// ErrSignedOut means that a request has no session that still holds.
var ErrSignedOut = errors.New("you are not signed in, or your session has ended")

// Session is one browser's sign-in.
type Session struct {
	rbac.Person

	// id is the name of its ConsoleSession.
	id                string
	expiresAt, readAt time.Time
	passKey           []byte
}

// sessions keeps the ConsoleSessions.
type sessions struct {
	api        client.Client
	namespace  string
	remembered *lru.Cache
}

// digest lets a cookie be recognised without being stored, and gives it other secrets that do not reveal it.
func digest(purpose, cookie string) string {
	sum := sha256.Sum256([]byte(purpose + "/" + cookie))
	return hex.EncodeToString(sum[:])
}

func sessionName(cookie string) string { return digest("session", cookie) }

// begin returns the cookie of a new session.
func (s *sessions) begin(ctx context.Context, person rbac.Person, length time.Duration) (cookie string, _ error) {
	cookie = rand.Text()
	err := s.api.Create(ctx, &v1alpha1.ConsoleSession{
		ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: sessionName(cookie)},
		Spec: v1alpha1.ConsoleSessionSpec{
			User:      person.Name,
			Groups:    person.Groups,
			ExpiresAt: metav1.NewTime(time.Now().Add(length)),
			PassKey:   []byte(rand.Text()),
		},
	})
	if err == nil {
		err = s.sweep(ctx)
	}
	return cookie, err
}

// find returns the session of that name, or ErrSignedOut.
func (s *sessions) find(ctx context.Context, name string) (*Session, error) {
	known, _ := s.remembered.Get(name)
	session, _ := known.(*Session)
	if session == nil || time.Since(session.readAt) > Recheck {
		var stored v1alpha1.ConsoleSession
		err := s.api.Get(ctx, client.ObjectKey{Namespace: s.namespace, Name: name}, &stored)
		if apierrors.IsNotFound(err) {
			return nil, ErrSignedOut
		}
		if err != nil {
			return nil, fmt.Errorf("your session could not be checked, since the cluster does not answer: %w", err)
		}
		session = &Session{
			Person:    rbac.Person{Name: stored.Spec.User, Groups: stored.Spec.Groups},
			id:        name,
			expiresAt: stored.Spec.ExpiresAt.Time,
			readAt:    time.Now(),
			passKey:   stored.Spec.PassKey,
		}
		s.remembered.Add(name, session)
	}
	if time.Now().After(session.expiresAt) {
		return nil, ErrSignedOut
	}
	return session, nil
}

func (s *sessions) end(ctx context.Context, name string) error {
	defer s.remembered.Remove(name)
	return client.IgnoreNotFound(s.api.Delete(ctx, &v1alpha1.ConsoleSession{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: name}}))
}

func (s *sessions) keepSweeping(ctx context.Context) {
	wait.JitterUntilWithContext(ctx, func(ctx context.Context) {
		if err := s.sweep(ctx); err != nil && ctx.Err() == nil {
			slog.Error("expired sessions could not be removed", "error", err)
		}
	}, sweepPeriod, 0.2, true)
}

// sweep deletes the sessions that are over, and makes peopleRole list the names in the others. It goes on until it finds
// nothing to change, because it may have removed the name of someone who signed in at another replica meanwhile.
func (s *sessions) sweep(ctx context.Context) error {
	for changed := true; changed; {
		err := retry.RetryOnConflict(wait.Backoff{Steps: 12, Duration: 10 * time.Millisecond, Factor: 1.4, Jitter: 1}, func() error {
			var role rbacv1.ClusterRole
			if err := s.api.Get(ctx, client.ObjectKey{Name: peopleRole}, &role); err != nil {
				return err
			}
			current, err := s.deleteEnded(ctx)
			if err != nil {
				return err
			}
			rules := rulesFor(current)
			changed = !equality.Semantic.DeepEqual(rules, role.Rules)
			if !changed {
				return nil
			}
			role.Rules = rules
			return s.api.Update(ctx, &role)
		})
		if err != nil {
			return fmt.Errorf("updating the ClusterRole %s: %w", peopleRole, err)
		}
	}
	return nil
}

// deleteEnded returns the sessions that are left. Of one person's, the oldest make room.
func (s *sessions) deleteEnded(ctx context.Context) (left []v1alpha1.ConsoleSessionSpec, _ error) {
	var list v1alpha1.ConsoleSessionList
	if err := s.api.List(ctx, &list, client.InNamespace(s.namespace)); err != nil {
		return nil, err
	}
	slices.SortFunc(list.Items, func(a, b v1alpha1.ConsoleSession) int { return b.Spec.ExpiresAt.Compare(a.Spec.ExpiresAt.Time) })
	counts := map[string]int{}
	for i := range list.Items {
		session := &list.Items[i]
		counts[session.Spec.User]++
		if counts[session.Spec.User] <= maxPerPerson && time.Now().Before(session.Spec.ExpiresAt.Time) {
			left = append(left, session.Spec)
		} else if err := s.end(ctx, session.Name); err != nil {
			return nil, err
		}
	}
	return left, nil
}

func rulesFor(current []v1alpha1.ConsoleSessionSpec) (rules []rbacv1.PolicyRule) {
	names := map[string][]string{}
	for _, session := range current {
		names["users"] = append(names["users"], session.User)
		names["groups"] = append(names["groups"], session.Groups...)
	}
	for _, resource := range []string{"users", "groups"} {
		// A rule with no names would allow all.
		if len(names[resource]) > 0 {
			rules = append(rules, rbacv1.PolicyRule{
				APIGroups:     []string{""},
				Resources:     []string{resource},
				Verbs:         []string{"impersonate"},
				ResourceNames: slices.Compact(slices.Sorted(slices.Values(names[resource]))),
			})
		}
	}
	return rules
}
