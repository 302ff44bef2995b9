package demo

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"strings"
	"time"

	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/examples"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/localcluster/state"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

const tryPreview = `dormouse env create preview --name mine --set commit=0a1b2c3 --ttl 2h
  dormouse env list --mine
  dormouse connect mine &
  curl http://127.0.0.1:8080/
  dormouse flow trace preview`

// demoGitHub answers the example's requests to GitHub. It reports the state of the pull request that its ConfigMap has.
const demoGitHub = `apiVersion: dormouse.dev/v1alpha1
kind: Flow
metadata: {name: github}
spec:
  serviceAccountName: preview
  nodes:
    - {name: api, component: http_server}
    - {name: pull, component: kube_get}
  edges:
    - {from: "api:request", to: "pull:request", configuration: {apiVersion: v1, kind: ConfigMap, name: pull-request}}
    - {from: "pull:result", to: "api:response", configuration: {body: {state: "{{$.object.data.state}}", head: {sha: 0a1b2c3d4e5f}}}}
`

func pullRequest(state string) string {
	return "{apiVersion: v1, kind: ConfigMap, metadata: {name: pull-request}, data: {state: " + state + "}}\n"
}

// demoPreview returns the preview example, adapted to the local cluster. It drops the Android device, for which there
// is no image, and adds demoGitHub. key is the secret that signs the webhooks.
func demoPreview(key string) string {
	template, _, _ := strings.Cut(examples.PreviewTemplate, "    # The rest needs Android")
	secret := fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: github}, stringData: {webhook: %q, token: unused}}\n", key)
	manifests := strings.Join([]string{secret, template, pullRequest("open"), demoGitHub, examples.PreviewFlow}, "---\n")
	return strings.NewReplacer("after: 15m", "after: 5s", "https://api.github.com", "http://github-api").Replace(manifests)
}

// showPreview opens a pull request, watches its environment sleep and wake, and closes it.
func showPreview(ctx context.Context, s *command.Session, _ state.Dir) (next string, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c, err := s.Connect()
	if err != nil {
		return "", err
	}
	quiet := &command.Session{Out: io.Discard, Err: io.Discard}
	env := &v1alpha1.Environment{}
	key := rand.Text()
	if err := applyExample(ctx, c, demoPreview(key)); err != nil {
		return "", err
	}
	if err := deliver(ctx, s, c, key, "opened"); err != nil {
		return "", err
	}
	started := time.Now()
	if err := quiet.Await(ctx, demoTimeout, func(ctx context.Context) (string, error) {
		var latest v1alpha1.FlowNode
		err := c.Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: "preview.latest"}, &latest)
		if err != nil || latest.Status.Metadata["text"] == "" {
			return "the flow has yet to report", client.IgnoreNotFound(err)
		}
		fmt.Fprintf(
			s.Out,
			"the flow reported %s (%s)\n",
			health.Plain(latest.Status.Metadata["text"]),
			command.Seconds(time.Since(started)),
		)
		return "", c.Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: "pr-412"}, env)
	}); err != nil {
		return "", err
	}
	show := func(want v1alpha1.State) error {
		fresh, err := awaitGoal(ctx, c, env, inState(want))
		if err != nil {
			return err
		}
		var states []string
		for _, member := range fresh.(*v1alpha1.Environment).Status.Members {
			states = append(states, member.Name+" "+string(member.State))
		}
		fmt.Fprintf(s.Out, "%s   %-9s %s\n", power.NameOf(env), want, strings.Join(states, ", "))
		return nil
	}
	web, err := c.FrontOf(ctx, env)
	if err != nil {
		return "", err
	}
	url, err := forwardHTTP(ctx, c, web)
	if err != nil {
		return "", err
	}
	if err := show(v1alpha1.StateAsleep); err != nil {
		return "", err
	}
	took, err := timedGet(ctx, url)
	if err != nil {
		return "", err
	}
	fmt.Fprintf(s.Out, "GET %s ... 200 in %s (woke %s, and what it needs)\n", url, took.Round(10*time.Millisecond), power.NameOf(web))
	if err := show(v1alpha1.StateRunning); err != nil {
		return "", err
	}
	if err := applyExample(ctx, c, pullRequest("closed")); err != nil {
		return "", err
	}
	if err := deliver(ctx, s, c, key, "closed"); err != nil {
		return "", err
	}
	return tryPreview, s.AwaitGone(ctx, c, env, demoTimeout, power.Summary)
}

// deliver sends the flow a signed webhook through the API server's Service proxy, and retries until the flow accepts
// it.
func deliver(ctx context.Context, s *command.Session, c *command.Cluster, key, action string) error {
	core, err := corev1client.NewForConfig(c.Config)
	if err != nil {
		return err
	}
	body := fmt.Appendf(nil, `{"action": %q, "number": 412, "repository": {"full_name": "example/shop"},
		"pull_request": {"head": {"sha": "0a1b2c3d4e5f", "repo": {"full_name": "example/shop"}}}}`, action)
	signature := hmac.New(sha256.New, []byte(key))
	signature.Write(body)
	return (&command.Session{Err: io.Discard}).Await(ctx, demoTimeout, func(ctx context.Context) (string, error) {
		err := core.RESTClient().Post().
			Namespace(c.Namespace).Resource("services").Name("preview-hook:80").SubResource("proxy").Suffix("github").
			SetHeader("X-Hub-Signature-256", fmt.Sprintf("sha256=%x", signature.Sum(nil))).
			Body(body).MaxRetries(0).Do(ctx).Error()
		if err != nil {
			return "the flow takes no webhook yet: " + err.Error(), nil
		}
		fmt.Fprintf(s.Out, "webhook: pull request 412 %s\n", action)
		return "", nil
	})
}
