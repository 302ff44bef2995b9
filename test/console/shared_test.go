//go:build linux

package console

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/oauth2-proxy/mockoidc"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/console/rbac"
	"dormouse.dev/dormouse/internal/cli/console/signin"
	"dormouse.dev/dormouse/test/internal/kit"
)

func startShared(s *kit.Space, args ...string) *kit.SharedConsole {
	s.T.Helper()
	console, err := plane.StartSharedConsole(s.Ctx, 2, args...)
	s.Must(err)
	s.T.Cleanup(console.Stop)
	return console
}

func signIn(s *kit.Space, console *kit.SharedConsole, person mockoidc.User) *kit.Visitor {
	s.T.Helper()
	visitor, err := console.SignIn(s.Ctx, person)
	s.Must(err)
	return visitor
}

// The browser's windows share their cookies, so this is the only test that signs in with it.
func TestEachPersonSeesAndDoesWhatTheirRolesAllow(t *testing.T) {
	s := shared(t)
	other := kit.NewSpace(t, plane.Access, "other")
	runApps(s)
	s.Kube("label", "namespace", s.Name, "team=web")
	s.App("ours", sleepyApp)
	other.App("theirs", sleepyApp)
	asleep(s, "application/ours")
	s.Must(kit.RestoreLastMonth(s.Ctx, plane, [2]string{"web", s.Name}, [2]string{"data", other.Name}))
	console := startShared(s)

	console.Provider.QueueUser(kit.Person("ada", "web", "system:masters"))
	page := open(s, console.URL)
	page.shows(".blank", "You may see no environments", "oidc:ada@example.com", "oidc:web")
	s.Kube("create", "rolebinding", "web", "--clusterrole=edit", "--group=oidc:web")
	page.lists("ours")
	page.shows(".figures", "Asleep 1 of 1")
	page.picture("shared")
	page.click("ours")
	page.click("Wake")
	page.shows("h1", "Running")
	s.AwaitField("application/ours", ".status.woken[*].actor", "oidc:ada@example.com")
	s.Eventually(func() error {
		if events := s.Kube("get", "events"); !strings.Contains(events, "woken by oidc:ada@example.com") {
			return errors.New(events)
		}
		return nil
	})
	page.holds(fmt.Sprintf(`location.hash = "#/Application/%s/theirs"`, other.Name))
	page.shows(".blank", "You may not see this")

	page.click("Savings")
	page.fill("Period", "Last")
	page.shows(".figures", "$7.59", "10 recorded days")
	page.holds(`document.querySelectorAll(".lines tbody tr").length === 1`)
	page.click("Overview")
	page.lists("ours")
	s.Kube("delete", "rolebinding", "web")
	page.shows(".blank", "You may see no environments")
	page.click("Sign out")
	page.shows(".blank", "You are signed out")

	s.Kube("create", "clusterrolebinding", "managers", "--clusterrole=dormouse-savings", "--group=oidc:managers")
	console.Provider.QueueUser(kit.Person("max", "managers"))
	page.click("Sign in")
	page.click("Savings")
	page.fill("Period", "Last")
	page.shows(".figures", "$22.76")
	page.fill("Group", "By team")
	page.shows(".lines", "data $15.17", "web $7.59")
	page.picture("savings")
	s.Contains(s.Text(s.Run("report", "--month=last", "--by=label=team", "-o=csv")), "\nweb,", ",7.5866,USD,")
	_, err := s.Run("report", "--as=nobody")
	s.Refused(err, "dormouse-savings")
	_, err = s.Run("report", "--cpu-price=0,03")
	s.Refused(err, "write a number with a point")

	// The controller's own record outlives the namespace.
	s.Kube("delete", "application", "ours")
	s.Eventually(func() error {
		if report := s.Text(s.Run("report", "--since=2d", "--by=label=team", "-o=csv")); !strings.Contains(report, "\nweb,") {
			return errors.New(report)
		}
		return nil
	})
	_, err = s.Kubectl(s.Ctx, "", "patch", "savingsrecord", time.Now().UTC().Format(time.DateOnly), "--type=merge", `-p={"spec":{"data":"AA=="}}`)
	s.Refused(err, "only Dormouse writes")
}

// altered is someone whose token the provider gets wrong.
type altered struct {
	*mockoidc.MockUser
	change func(*mockoidc.IDTokenClaims)
}

func (a altered) Claims(scopes []string, claims *mockoidc.IDTokenClaims) (jwt.Claims, error) {
	a.change(claims)
	return a.MockUser.Claims(scopes, claims)
}

func TestASignInThatFailsSaysWhy(t *testing.T) {
	s := shared(t)
	console := startShared(s)
	for want, change := range map[string]func(*mockoidc.IDTokenClaims){
		"token has expired": func(claims *mockoidc.IDTokenClaims) {
			claims.ExpiresAt = jwt.NewNumericDate(time.Now().Add(-time.Hour))
		},
		"expected audience":    func(claims *mockoidc.IDTokenClaims) { claims.Audience = []string{"another"} },
		"different provider":   func(claims *mockoidc.IDTokenClaims) { claims.Issuer = "https://elsewhere.example.com" },
		"from another sign-in": func(claims *mockoidc.IDTokenClaims) { claims.Nonce = "old" },
	} {
		_, err := console.SignIn(s.Ctx, altered{kit.Person("eve"), change})
		s.Refused(err, "401", want)
	}
	_, err := kit.Fetch(s.Ctx, http.DefaultClient, http.MethodGet, console.URL+"/auth/callback?state=forged&code=x")
	s.Refused(err, "400", "began in another browser")
	s.Must(console.Provider.Shutdown())
	_, err = console.SignIn(s.Ctx, kit.Person("eve"))
	s.Refused(err, "502", "identity provider does not answer")
	_, err = s.Run("shared-console", "--url=https://console.example.com")
	s.Refused(err, "never runs without sign-in")
}

// awaitEnd reads a stream until the server ends it.
func awaitEnd(s *kit.Space, visitor *kit.Visitor) func() {
	live, err := visitor.Stream(s.Ctx, "/api/live")
	s.Must(err)
	return func() {
		s.T.Helper()
		ctx, cancel := context.WithTimeout(s.Ctx, kit.Timeout)
		defer cancel()
		for err == nil {
			_, _, err = live.Read(ctx)
		}
		s.Must(ctx.Err())
	}
}

func TestSessionsEndAndCannotBeRiddenByAnotherSite(t *testing.T) {
	s := shared(t)
	s.App("shop", sleepyApp)
	s.Kube("create", "rolebinding", "bo", "--clusterrole=edit", "--user=oidc:bo@example.com")
	console := startShared(s)
	bo := signIn(s, console, kit.Person("bo"))
	suspend := func(headers ...string) error {
		_, err := bo.Call(s.Ctx, http.MethodPost, "/api/objects/Application/"+s.Name+"/shop/power", `{"verb": "suspend"}`, headers...)
		return err
	}
	// A preview under the same domain gets the cookie sent, but has another origin, and cannot read the token.
	s.Refused(suspend("Origin", "http://pr-1--web.localhost"), "403", "only its own pages")
	s.Refused(suspend("Authorization", ""), "401")
	s.Refused(suspend("Authorization", "Bearer "+signIn(s, console, kit.Person("mallory")).Token), "401")
	s.Must(s.FieldIs("application/shop", ".status.suspended", "")())
	s.Must(suspend("Origin", console.URL))

	ended := awaitEnd(s, bo)
	s.Text(bo.Call(s.Ctx, http.MethodDelete, "/api/session", ""))
	ended()
	time.Sleep(signin.Recheck)
	for range console.Replicas {
		s.Refused(suspend(), "401", "session has ended")
	}

	brief := signIn(s, startShared(s, "--session-length=5s"), kit.Person("bo"))
	awaitEnd(s, brief)()
	_, err := brief.Call(s.Ctx, http.MethodGet, "/api/session", "")
	s.Refused(err, "401")
}

func TestTheConsolesAccountCannotBecomeTheClustersOwn(t *testing.T) {
	s := shared(t)
	const account = "--as=system:serviceaccount:" + kit.System + ":dormouse-console"
	rule := func(verb, resource, names string) string {
		return fmt.Sprintf(`{"rules": [{"apiGroups": [""], "verbs": [%q], "resources": [%q], "resourceNames": [%s]}]}`, verb, resource, names)
	}
	patch := func(change string) error {
		_, err := s.Kubectl(s.Ctx, "", "replace", "--dry-run=server", account, "-f", writeRole(s, change))
		return err
	}
	s.Must(patch(rule("impersonate", "groups", `"oidc:web"`)))
	for _, change := range []string{
		rule("impersonate", "groups", `"oidc:web", "system:masters"`),
		rule("impersonate", "users", `"admin"`),
		rule("impersonate", "users", ""),
		rule("impersonate", "serviceaccounts", `"oidc:web"`),
		rule("get", "secrets", `"oidc:web"`),
		`{"aggregationRule": {"clusterRoleSelectors": [{}]}}`,
		`{"metadata": {"labels": {"rbac.authorization.k8s.io/aggregate-to-view": "true"}}}`,
	} {
		s.Refused(patch(change), "the console may")
	}
	for _, wish := range [][]string{{"impersonate", "groups/system:masters"}, {"impersonate", "users/system:admin"}, {"get", "secrets"}} {
		if answer, _ := s.Kubectl(s.Ctx, "", append([]string{"auth", "can-i", account, "-n", kit.System}, wish...)...); !strings.HasPrefix(answer, "no") {
			t.Errorf("%v gives %s", wish, answer)
		}
	}
	forged := &v1alpha1.ConsoleSession{ObjectMeta: metav1.ObjectMeta{Namespace: kit.System, Name: "forged"}}
	forged.Spec = v1alpha1.ConsoleSessionSpec{User: "oidc:boss", ExpiresAt: metav1.Now(), PassKey: []byte("x")}
	s.Refused(s.Create(s.Ctx, forged), "only the console begins a session")
}

// writeRole returns a file with the console's role as a merge patch would change it.
func writeRole(s *kit.Space, change string) string {
	changed := s.Kube("patch", "clusterrole", "dormouse-console-people", "--dry-run=client", "--type=merge", "-p", change, "-o", "json")
	// Other tests' sign-ins change the role meanwhile.
	changed = regexp.MustCompile(`"resourceVersion": "\d+",`).ReplaceAllString(changed, "")
	path := filepath.Join(s.T.TempDir(), "role.json")
	s.Must(os.WriteFile(path, []byte(changed), 0o600))
	return path
}

func TestASharedHostAdmitsOnlyThoseWhoMaySeeItsEnvironment(t *testing.T) {
	s := shared(t)
	s.Kube("create", "rolebinding", "members", "--clusterrole=edit", "--serviceaccount="+s.Name+":default")
	s.Object("EnvironmentTemplate", "shop", `members: [{name: web, share: {}, object: {apiVersion: dormouse.dev/v1alpha1, kind: Application,
		spec: {`+sleepyApp+`}}}]`)
	s.Object("Environment", "pr", "template: shop")
	s.AwaitText("environment/pr", ".status.members[*].url", "https://")
	address := strings.TrimSpace(s.Text(s.Field("environment/pr", ".status.members[*].url")))
	host := strings.TrimPrefix(address, "https://")
	s.Kube("create", "rolebinding", "cy", "--clusterrole=view", "--user=oidc:cy@example.com")
	console := startShared(s)
	noRedirects := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	// ask returns the status, where it leads, and the cookie that it sets.
	ask := func(client *http.Client, url string, headers ...string) (status int, location, cookie string) {
		request, _ := http.NewRequestWithContext(s.Ctx, http.MethodGet, url, nil)
		for i := 0; i < len(headers); i += 2 {
			request.Header.Set(headers[i], headers[i+1])
		}
		response, err := (&http.Client{Jar: client.Jar, CheckRedirect: noRedirects}).Do(request)
		s.Must(err)
		defer response.Body.Close()
		cookie, _, _ = strings.Cut(response.Header.Get("Set-Cookie"), ";")
		return response.StatusCode, response.Header.Get("Location"), cookie
	}
	check := func(host, uri, cookie string) (int, string, string) {
		return ask(http.DefaultClient, "http://"+console.Addresses[0]+"/auth/check",
			"X-Forwarded-Host", host, "X-Forwarded-Uri", uri, "Cookie", cookie, "Accept", "text/html")
	}
	wantStatus := func(want int, host, cookie string) {
		t.Helper()
		s.Eventually(func() error {
			if got, _, _ := check(host, "/", cookie); got != want {
				return fmt.Errorf("got %d, want %d", got, want)
			}
			return nil
		})
	}

	_, visit, _ := check(host, "/cart?item=1", "")
	cy := signIn(s, console, kit.Person("cy"))
	_, arrival, _ := ask(cy.Client, visit)
	arrivalURL, err := url.Parse(arrival)
	s.Must(err)
	_, wanted, pass := check(host, arrivalURL.RequestURI(), "")
	s.Contains(wanted, address+"/cart?item=1")
	wantStatus(http.StatusOK, host, pass)
	wantStatus(http.StatusFound, "other.example.com", pass)
	wantStatus(http.StatusFound, host, pass+"0")
	if status, _, _ := ask(signIn(s, console, kit.Person("stranger")).Client, visit); status != http.StatusForbidden {
		t.Errorf("a stranger gets %d", status)
	}
	if status, to, _ := ask(cy.Client, console.URL+"/auth/visit?host=evil.example.com"); status != http.StatusForbidden {
		t.Errorf("a pass for another site gives %d, and leads to %s", status, to)
	}
	s.Kube("delete", "rolebinding", "cy")
	wantStatus(http.StatusForbidden, host, pass)
	s.Text(cy.Call(s.Ctx, http.MethodDelete, "/api/session", ""))
	wantStatus(http.StatusFound, host, pass)
}

func TestTheConsoleReadsRBACAsTheAPIServerDoes(t *testing.T) {
	s := shared(t)
	random := rand.New(rand.NewPCG(1, 1))
	pick := func(among ...string) string { return among[random.IntN(len(among))] }
	rule := func() []rbacv1.PolicyRule {
		made := rbacv1.PolicyRule{
			APIGroups: []string{pick("a.test", "b.test", "*")},
			Resources: []string{pick("cats", "dogs", "cats/log", "*/log", "cats/*", "*")},
			Verbs:     []string{pick("get", "list", "*")},
		}
		if random.IntN(3) == 0 {
			made.ResourceNames = []string{pick("tom", "*")}
		}
		return []rbacv1.PolicyRule{made}
	}
	for i := range 24 {
		meta := metav1.ObjectMeta{Namespace: s.Name, Name: fmt.Sprint("random-", i)}
		subjects := []rbacv1.Subject{{Kind: pick("User", "Group"), APIGroup: rbacv1.GroupName, Name: pick("p", "q", "r", "s", "t", "u")}}
		ref := rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: pick("Role", "ClusterRole"), Name: meta.Name}
		s.Must(errors.Join(s.Create(s.Ctx, &rbacv1.Role{ObjectMeta: meta, Rules: rule()}), s.Create(s.Ctx, &rbacv1.ClusterRole{ObjectMeta: meta, Rules: rule()})))
		if ref.Kind == "ClusterRole" && random.IntN(2) == 0 {
			s.Must(s.Create(s.Ctx, &rbacv1.ClusterRoleBinding{ObjectMeta: meta, Subjects: subjects, RoleRef: ref}))
		} else {
			s.Must(s.Create(s.Ctx, &rbacv1.RoleBinding{ObjectMeta: meta, Subjects: subjects, RoleRef: ref}))
		}
	}
	rules, err := rbac.Watch(s.Ctx, s.Config, func() {})
	s.Must(err)
	answers := map[bool]int{}
	for range 500 {
		person := rbac.Person{Name: pick("p", "q", "r", "v"), Groups: []string{pick("r", "s", "t", "u", "v")}}
		action := authorizationv1.ResourceAttributes{
			Verb: pick("get", "list"), Group: pick("a.test", "b.test"), Resource: pick("cats", "dogs"), Subresource: pick("", "", "log"),
			Namespace: pick(s.Name, s.Name, "default", ""), Name: pick("", "tom", "rex"),
		}
		review := &authorizationv1.SubjectAccessReview{}
		review.Spec = authorizationv1.SubjectAccessReviewSpec{User: person.Name, Groups: person.Groups, ResourceAttributes: new(action)}
		s.Must(s.Create(s.Ctx, review))
		answers[review.Status.Allowed]++
		if got := rules.Allows(person, action); got != review.Status.Allowed {
			t.Errorf("for %v and %+v, the console says %v", person, action, got)
		}
	}
	if answers[true] < 50 || answers[false] < 50 {
		t.Errorf("the cases are one-sided: %v", answers)
	}
}
