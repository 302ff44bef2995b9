package environment

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/lifetime"
	"dormouse.dev/dormouse/internal/reconcile/share"
)

func decoded[T any](t testing.TB, written string) *T {
	t.Helper()
	into := new(T)
	if err := yaml.UnmarshalStrict([]byte(written), into); err != nil {
		t.Fatal(err)
	}
	return into
}

func shop(t testing.TB, spec string) *v1alpha1.EnvironmentTemplate {
	return decoded[v1alpha1.EnvironmentTemplate](t, "{metadata: {name: shop}, spec: {"+spec+"}}")
}

func app(spec string) string {
	return "object: {apiVersion: dormouse.dev/v1alpha1, kind: Application, spec: {" + spec + "}}"
}

var pr = &v1alpha1.Environment{ObjectMeta: metav1.ObjectMeta{Namespace: "dev", Name: "pr"}}

func TestPlan(t *testing.T) {
	sharing := decoded[share.Settings](t,
		`{domain: example.com, from: [{namespace: proxy}], httpRoute: {parentRefs: [{name: edge}], filters: [{type: ExtensionRef}]}}`)
	members, problem := plan(
		shop(
			t,
			`sleep: {after: 5m}, parameters: [{name: port, type: integer, default: 81}, {name: idle, type: boolean, default: false}], members: [
		{name: web, needs: [vm], share: {waitingPage: true}, `+app(`port: '${{parameters.port}}', suspend: '${{ parameters.idle }}',
			args: ['${{ members.vm.address }}', '${{ string(members.web.port) }}', '${{ members.web.url }}', '$${{ x }} $HOME ${A} {{ b }}']`)+`},
		{name: vm, object: {apiVersion: dormouse.dev/v1alpha1, kind: Instance, spec: {sleep: false}}},
		{name: seed, `+app("job: {}")+`}]`,
		),
		pr,
		*sharing,
	)
	if problem != nil {
		t.Fatal(problem)
	}
	host := sharedHost(*sharing, "dev", "pr-web")
	got := map[string]string{}
	for i, member := range members {
		got[fmt.Sprint(i, member.Name, " ", member.Kind)] = canonical(&unstructured.Unstructured{
			Object: get[fields](member.object.Object, "spec"),
		})
	}
	want := map[string]string{
		"0vm Instance": `{}`,
		"1web Application": `{"args":["pr-vm.dev:22","81","http://` + host + `","${{ x }} $HOME ${A} {{ b }}"],"port":81,` +
			`"sleep":{"after":"5m","allowFrom":[{"namespace":"proxy"}],"ports":[{"http":true,"port":81,"waitingPage":true}]},"suspend":false}`,
		"2web.share HTTPRoute": `{"hostnames":["` + host +
			`"],"parentRefs":[{"name":"edge"}],"rules":[{"backendRefs":[{"name":"pr-web","port":81}],"filters":[{"type":"ExtensionRef"}]}]}`,
		"3seed Application": `{"job":{},"jobUpdatePolicy":"Rerun"}`,
	}
	if diff := cmp.Diff(want, got, cmp.Transformer("trim", strings.TrimSpace)); diff != "" {
		t.Error(diff)
	}
	if sharedHost(*sharing, "b-c", "a") == sharedHost(*sharing, "c", "a-b") {
		t.Error("two namespaces share a host")
	}
}

func TestMistakesAreNamed(t *testing.T) {
	one := func(member string) string { return "members: [{name: a, " + member + "}]" }
	for spec, want := range map[string]string{
		one("needs: [a], " + app("")):             "a needs a",
		one("needs: [b], " + app("")):             "needs b, which is not a member",
		one("share: {}, " + app("")):              "share needs an Application with a port",
		one(app("image: '${{ environment.name'")): "spec.image: a placeholder has no closing",
		one(app(
			"args: ['${{ members.a.port }}']")): "spec.args[0]: there is no ${{ members.a.port }}, as member a has no port",
		one(app("image: '${{ params.a }}'")):                                                "there are environment, members",
		one(app("'${{ environment.name }}': 1")):                                            "not a key",
		one(app(strings.Repeat("a: {", 70) + strings.Repeat("}", 70))):                      "nested more than 64 deep",
		one("object: {apiVersion: v1, kind: '${{ environment.name }}'}"):                    "kind must be given",
		one("object: {apiVersion: v1, kind: Secret, metadata: {namespace: other}}"):         "metadata.namespace",
		one("object: {apiVersion: v1, kind: Secret, metadata: {labels: {a: 1}}}"):           "metadata.labels: each value must be a string",
		one("object: {apiVersion: dormouse.dev/v1alpha1, kind: Environment}"):               "cannot be a member of another",
		"ttl: 2d, maxTTL: 1d, " + one(app("")):                                              "more than spec.maxTTL",
		"parameters: [{name: p}], " + one(app("")):                                          "parameter p has no default",
		"parameters: [{name: p, pattern: 'a)|(b'}], " + one(app("")):                        "parameter p: pattern",
		"parameters: [{name: p, pattern: 'a|b', default: ab}], " + one(app("")):             "its default must match a|b",
		"parameters: [{name: p, type: integer, enum: [1, 2], default: 3}], " + one(app("")): "must be one of 1, 2",
		"parameters: [{name: p, default: {a: b}}], " + one(app("")):                         "must be a string",
		"parameters: [{name: p, default: " + strings.Repeat("a", 4000) + "}], " +
			one(app("image: '"+strings.Repeat("${{parameters.p}}", 200)+"'")): "larger than 512 KiB",
	} {
		if _, problem := plan(shop(t, spec), pr, share.Settings{}); problem == nil || !strings.Contains(problem.Message, want) {
			t.Errorf("%.200s: got %v, want %q", spec, problem, want)
		}
	}
}

func TestAParameterAddsNoStructure(t *testing.T) {
	template := shop(
		t,
		"parameters: [{name: p}], members: [{name: a, "+app("image: '${{ parameters.p }}', args: ['<${{ parameters.p }}>']")+"}]",
	)
	pieces := rapid.OneOf(
		rapid.StringN(0, 8, -1),
		rapid.SampledFrom([]string{"\n", `"`, "'", ": ", "- ", "}", "$", "${{ parameters.p }}", "1", "true", "null", `\`}),
	)
	rapid.Check(t, func(t *rapid.T) {
		value := strings.Join(rapid.SliceOfN(pieces, 0, 12).Draw(t, "value"), "")
		env, err := Request{Name: "pr", Parameters: map[string]string{"p": value}}.Build(template)
		if err != nil {
			t.Fatal(err)
		}
		members, problem := plan(template, env, share.Settings{})
		if problem != nil {
			t.Fatal(problem)
		}
		if diff := cmp.Diff(fields{"image": value, "args": items{"<" + value + ">"}}, members[0].object.Object["spec"]); diff != "" {
			t.Fatal(diff)
		}
	})
}

func TestNeedsComeFirstAndAreFoundThroughOthers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var members []v1alpha1.Member
		reaches := map[string][]string{}
		for i := range rapid.IntRange(1, 10).Draw(t, "count") {
			member := v1alpha1.Member{Name: v1alpha1.MemberName(fmt.Sprint("m", i))}
			for _, other := range members {
				if name := string(member.Name); rapid.Bool().Draw(t, "needs") {
					member.Needs = append(member.Needs, other.Name)
					reaches[name] = slices.Concat(reaches[name], reaches[string(other.Name)], []string{string(other.Name)})
				}
			}
			members = append(members, member)
		}
		ordered, err := inOrder(rapid.Permutation(members).Draw(t, "written"))
		if err != nil || len(ordered) != len(members) {
			t.Fatal(ordered, err)
		}
		var statuses []v1alpha1.MemberStatus
		for _, member := range ordered {
			statuses = append(statuses, v1alpha1.MemberStatus{
				MemberRef: v1alpha1.MemberRef{Name: string(member.Name)},
				Needs:     toUnstructured[[]string](member.Needs),
			})
		}
		for i, needed := range statuses {
			found := dependents(statuses, needed.Name)
			for j, other := range statuses {
				want := slices.Contains(reaches[other.Name], needed.Name)
				if want && j <= i ||
					want != slices.ContainsFunc(found, func(m v1alpha1.MemberStatus) bool { return m.Name == other.Name }) {
					t.Fatalf("%s needs %s: %v; in %v, found %v", other.Name, needed.Name, want, statuses, found)
				}
			}
		}
	})
}

func TestNoEditEndsAnEnvironmentWithoutNotice(t *testing.T) {
	lifetimes := rapid.SampledFrom([]v1alpha1.Lifetime{"", "1s", "30m", "3h", "1d12h", "14d"})
	created := time.Unix(1e9, 0)
	rapid.Check(t, func(t *rapid.T) {
		env := &v1alpha1.Environment{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(created)}}
		now := created
		for step := range 6 {
			template := &v1alpha1.EnvironmentTemplate{
				Spec: v1alpha1.EnvironmentTemplateSpec{TTL: lifetimes.Draw(t, "default"), MaxTTL: lifetimes.Draw(t, "cap")},
			}
			limit := template.Spec.MaxTTL.Length()
			was := env.Status.ExpiresAt
			if step > 0 && rapid.Bool().Draw(t, "deleted") {
				template, limit = nil, 0
			}
			env.Spec.TTL = lifetimes.Draw(t, "ttl")
			env.Spec.ExtendedUntil = &metav1.Time{Time: created.Add(lifetimes.Draw(t, "extension").Length())}
			end := expiryOf(env, template, now)
			soon := !end.IsZero() && end.Before(now.Add(lifetime.Grace))
			if step > 0 && soon && (was == nil || end.Before(was.Time)) {
				t.Fatalf("at %v, the end moved from %v to %v", now, was, end)
			}
			if limit > 0 && (end.IsZero() || end.After(created.Add(limit)) && (step == 0 || end.After(now.Add(lifetime.Grace)))) {
				t.Fatalf("at %v, the end %v is past the cap of %v", now, end, limit)
			}
			env.Status = (v1alpha1.EnvironmentStatus{Members: make([]v1alpha1.MemberStatus, 1)})
			if !end.IsZero() {
				env.Status.ExpiresAt = &metav1.Time{Time: end}
			}
			now = now.Add(time.Duration(rapid.IntRange(0, 7200).Draw(t, "wait")) * time.Second)
			if again := expiryOf(env, template, now); !again.Equal(end) {
				t.Fatalf("with no edit, the end moved from %v to %v", end, again)
			}
		}
	})
}

func TestOtherKindsAreReadAsTheyReport(t *testing.T) {
	const scaled = "apiVersion: apps/v1, kind: Deployment, metadata: {generation: 2}, spec: {replicas: 2}, status: "
	const runningOrWaking = "readyReplicas: 2, availableReplicas: 2, updatedReplicas: 2, conditions: [{type: Available, status: 'True'}]}"
	for object, want := range map[string]string{
		scaled + "{observedGeneration: 2, replicas: 2, " + runningOrWaking:                                      "Running ready",
		scaled + "{observedGeneration: 1, replicas: 2, " + runningOrWaking:                                      "Starting waiting",
		scaled + "{observedGeneration: 2, replicas: 3, " + runningOrWaking:                                      "Starting waiting",
		scaled + "{observedGeneration: 2, conditions: [{type: Progressing, reason: ProgressDeadlineExceeded}]}": "Failed failed",
		// Old pods stay on purpose with this strategy.
		"apiVersion: apps/v1, kind: StatefulSet, spec: {replicas: 1, updateStrategy: {type: OnDelete}}, status: {replicas: " +
			"1, readyReplicas: 1}": "Running ready",
		"apiVersion: batch/v1, kind: Job, status: {conditions: [{type: Failed, status: 'True'}]}": "Failed failed",
		"apiVersion: v1, kind: Pod, status: {phase: Succeeded}":                                   "Completed ready",
		"apiVersion: a.io/v1, kind: B, status: {conditions: [{type: Ready, status: 'False'}]}":    "Created waiting",
		"apiVersion: a.io/v1, kind: B, status: {conditions: [7], observedGeneration: x}":          "Created ready",
		// A run that is suspended is Ready, and has still to be waited for.
		"apiVersion: dormouse.dev/v1alpha1, kind: Application, spec: {job: {}}, status: {state: Stopped, conditions: [{type: " +
			"Ready, status: 'True'}]}": "Stopped waiting",
	} {
		s := assess(decoded[unstructured.Unstructured](t, "{"+object+"}"), strings.Contains(object, "dormouse.dev"))
		got := string(s.state) +
			map[[2]bool]string{{}: " waiting", {true, false}: " ready", {false, true}: " failed"}[[2]bool{s.ready, s.failed}]
		if got != want {
			t.Errorf("%s: got %s, want %s", object, got, want)
		}
	}
}

func FuzzMember(f *testing.F) {
	f.Add(
		`{"apiVersion": "v1", "kind": "Service", "metadata": null, "spec": {"ports": [{"port": "${{ parameters.n }}"}], "sleep": {"ports": [7]}}}`,
		"$${{ a }}")
	f.Add(
		`{"apiVersion": "dormouse.dev/v1alpha1", "kind": "Instance", "metadata": {"labels": null}, "spec": ["${{ string(members.a.url) }}"]}`,
		"${{")
	template := shop(f, "sleep: {}, parameters: [{name: 'n', type: integer, default: 1}], members: [{name: a, share: {}, object: {}}]")
	f.Fuzz(func(t *testing.T, object, written string) {
		template := template.DeepCopy()
		template.Spec.Members[0].Object.Raw = []byte(object)
		members, problem := plan(template, pr, share.Settings{Domain: "example.com"})
		if problem == nil && (members[0].object.GetName() != "pr-a" || members[0].object.GetNamespace() != "dev") {
			t.Errorf("it became %s", canonical(members[0].object))
		}
		got, err := new(filler).fill(strings.ReplaceAll(written, opening, "$"+opening))
		if len(written) < maxMember && (err != nil || got.text != written) {
			t.Errorf("%q, escaped, gave %q, %v", written, got.text, err)
		}
	})
}

func FuzzLifetime(f *testing.F) {
	for _, seed := range []string{"1d12h", "90m", "9999d99999h99999m99999s", "1h1d", "-1d", "1.5h", "d"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, written string) {
		length := v1alpha1.Lifetime(written).Length()
		if length == 0 {
			return
		}
		days, rest, found := strings.Cut(written, "d")
		if !found {
			days, rest = "0", written
		}
		whole, _ := time.ParseDuration(days + "h")
		if part, err := time.ParseDuration("0s" + rest); err != nil || length != 24*whole+part {
			t.Errorf("%q gave %v", written, length)
		}
	})
}
