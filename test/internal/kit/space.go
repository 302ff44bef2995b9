//go:build linux

package kit

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/jsonpath"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
)

// Timeout is how long a test waits for what should happen. It is generous, since no test measures speed.
const Timeout = 90 * time.Second

// Space is a test's own namespace. Its methods fail the test instead of returning errors.
type Space struct {
	*Access
	T    *testing.T
	Ctx  context.Context
	Name string
}

var notInNames = regexp.MustCompile(`[^a-z0-9]+`)

// NewSpace makes a namespace that is named after the test and suffix, and deletes it afterwards.
func NewSpace(t *testing.T, access *Access, suffix ...string) *Space {
	t.Helper()
	name := notInNames.ReplaceAllString(strings.ToLower(strings.TrimPrefix(t.Name(), "Test")), "-")
	s := &Space{Access: access, T: t, Ctx: t.Context(), Name: children.Name(append([]string{name}, suffix...)...)}
	s.Must(s.NewNamespace(s.Ctx, s.Name))
	t.Cleanup(func() {
		ctx := context.WithoutCancel(s.Ctx)
		if t.Failed() {
			state, _ := s.Kubectl(
				ctx,
				"",
				"get",
				"-n",
				s.Name,
				"-o",
				"wide",
				"dormouse,wakeroutes,pods,jobs,services,endpointslices,events",
			)
			t.Log(state)
		}
		s.Must(client.IgnoreNotFound(s.Delete(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.Name}})))
	})
	return s
}

// Must fails the test if err is not nil.
func (s *Space) Must(err error) {
	s.T.Helper()
	if err != nil {
		s.T.Fatal(err)
	}
}

// Text is Must for a call that also returns text.
func (s *Space) Text(text string, err error) string {
	s.T.Helper()
	s.Must(err)
	return text
}

// Contains fails the test unless text has every one of parts.
func (s *Space) Contains(text string, parts ...string) {
	s.T.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			s.T.Fatalf("want %q in:\n%s", part, text)
		}
	}
}

// Refused fails the test unless err says every one of parts.
func (s *Space) Refused(err error, parts ...string) {
	s.T.Helper()
	if err == nil {
		s.T.Fatalf("it succeeded; want an error with %q", parts)
	}
	s.Contains(err.Error(), parts...)
}

// Key names an object of the namespace.
func (s *Space) Key(name string) client.ObjectKey {
	return client.ObjectKey{Namespace: s.Name, Name: name}
}

// Apply applies a manifest.
func (s *Space) Apply(manifest string) {
	s.T.Helper()
	s.Must(ApplyYAML(s.Ctx, s.Access, s.Name, manifest))
}

// App applies an Application. In spec, IMAGE stands for WorkloadImage.
func (s *Space) App(name, spec string) {
	s.T.Helper()
	s.Apply(AppYAML(name, strings.ReplaceAll(spec, "IMAGE", WorkloadImage)))
}

// Device applies a RedroidInstance that runs StandInImage.
func (s *Space) Device(name, spec string) {
	s.T.Helper()
	s.Apply(ObjectYAML("RedroidInstance", name, "image: "+StandInImage+", "+spec))
}

// Task applies a RedroidTask. In spec, TOOLS stands for ToolsImage.
func (s *Space) Task(name, spec string) {
	s.T.Helper()
	s.Apply(ObjectYAML("RedroidTask", name, strings.ReplaceAll(spec, "TOOLS", ToolsImage)))
}

// Object applies one of our kinds.
func (s *Space) Object(kind, name, spec string) {
	s.T.Helper()
	s.Apply(ObjectYAML(kind, name, spec))
}

// AwaitReady waits until the Ready condition of "KIND/NAME" has reason, and its message has every one of parts.
func (s *Space) AwaitReady(object, reason string, parts ...string) {
	s.T.Helper()
	s.AwaitText(object, `range .status.conditions[?(@.type=="Ready")]}[{.reason}] {.message}{end`, append(parts, "["+reason+"]")...)
}

// AwaitText waits until what Field gives has every one of parts.
func (s *Space) AwaitText(object, path string, parts ...string) {
	s.T.Helper()
	s.Eventually(func() error {
		text, err := s.Field(object, path)
		if err == nil && slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) }) {
			err = fmt.Errorf("%s has %q, want %q in it", object, text, parts)
		}
		return err
	})
}

// Await waits until check passes for an Application.
func (s *Space) Await(name string, check func(*v1alpha1.Application) bool) *v1alpha1.Application {
	s.T.Helper()
	app, err := s.AwaitApp(s.Ctx, s.Key(name), Timeout, check)
	s.Must(err)
	return app
}

// AwaitState waits for a state.
func (s *Space) AwaitState(name string, state v1alpha1.State) *v1alpha1.Application {
	s.T.Helper()
	return s.Await(name, InState(state))
}

// AwaitReason waits until a condition has reason, and returns its message.
func (s *Space) AwaitReason(name, condition, reason string) string {
	s.T.Helper()
	app := s.Await(name, func(app *v1alpha1.Application) bool {
		found := meta.FindStatusCondition(app.Status.Conditions, condition)
		return found != nil && found.Reason == reason
	})
	return meta.FindStatusCondition(app.Status.Conditions, condition).Message
}

// Eventually waits until check passes.
func (s *Space) Eventually(check func() error) {
	s.T.Helper()
	s.Must(Eventually(s.Ctx, Timeout, check))
}

// Throughout fails the test if check fails at any time during length.
func (s *Space) Throughout(length time.Duration, check func() error) {
	s.T.Helper()
	for end := time.Now().Add(length); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		s.Must(check())
	}
}

// StaysIn fails the test if an Application leaves state during length.
func (s *Space) StaysIn(name string, state v1alpha1.State, length time.Duration) {
	s.T.Helper()
	s.Throughout(length, func() error {
		_, err := s.AwaitApp(s.Ctx, s.Key(name), 0, InState(state))
		return err
	})
}

// Gone waits until there is no such object.
func (s *Space) Gone(name string, object client.Object) {
	s.T.Helper()
	s.Eventually(func() error {
		if err := s.Get(s.Ctx, s.Key(name), object); !apierrors.IsNotFound(err) {
			return errors.Join(err, fmt.Errorf("%s %s is still there", children.KindOf(object), name))
		}
		return nil
	})
}

// Run runs dormouse in the namespace.
func (s *Space) Run(args ...string) (string, error) {
	return s.CLI(s.Ctx, append([]string{"-n", s.Name}, args...)...)
}

// Kube runs kubectl in the namespace, which must succeed.
func (s *Space) Kube(args ...string) string {
	s.T.Helper()
	return s.Text(s.Kubectl(s.Ctx, "", append([]string{"-n", s.Name}, args...)...))
}

// Timestamp returns the time in a field of "KIND/NAME".
func (s *Space) Timestamp(object, path string) time.Time {
	s.T.Helper()
	at, err := time.Parse(time.RFC3339, s.Text(s.Field(object, path)))
	s.Must(err)
	return at
}

// Field returns what a JSONPath template, without its braces, gives for "KIND/NAME".
func (s *Space) Field(object, path string) (string, error) {
	kind, name, _ := strings.Cut(object, "/")
	found := &unstructured.Unstructured{}
	for known := range s.Scheme().AllKnownTypes() {
		if strings.EqualFold(known.Kind, kind) && (known.Version == "v1" || known.Group == v1alpha1.GroupVersion.Group) {
			found.SetGroupVersionKind(known)
		}
	}
	if err := s.Get(s.Ctx, s.Key(name), found); err != nil {
		return "", err
	}
	template := jsonpath.New("").AllowMissingKeys(true)
	text := &strings.Builder{}
	if err := template.Parse("{" + path + "}"); err != nil {
		return "", err
	}
	err := template.Execute(text, found.Object)
	return text.String(), err
}

// FieldIs returns a check that Field gives want.
func (s *Space) FieldIs(object, path, want string) func() error {
	return func() error {
		got, err := s.Field(object, path)
		if err == nil && got != want {
			err = fmt.Errorf("%s of %s is %q, want %q", path, object, got, want)
		}
		return err
	}
}

// AwaitField waits until Field gives want.
func (s *Space) AwaitField(object, path, want string) {
	s.T.Helper()
	s.Eventually(s.FieldIs(object, path, want))
}

// RunTier runs a tier's tests, a few at a time unless -parallel says otherwise, as they mostly wait.
func RunTier(m *testing.M) int {
	if err := flag.Set("test.parallel", "5"); err != nil {
		panic(err)
	}
	return m.Run()
}

// Slow leaves a test to test/run --all.
func Slow(t *testing.T, why string) {
	t.Helper()
	if testing.Short() {
		t.Skip("slow: " + why)
	}
}
