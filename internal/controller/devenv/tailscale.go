package devenv

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

const (
	tailscaleTimeout = 20 * time.Second
	// maxProxies is the limit of status.tailnet.proxies.
	maxProxies = 500
)

// deviceID matches the ID of a device in a tailnet. A cluster's users can put anything in its place.
var deviceID = regexp.MustCompile(`^[-\w]{1,64}$`)

// tailscaleError is an answer of Tailscale's API that is no success.
type tailscaleError struct {
	request string
	status  int
}

func (e tailscaleError) Error() string {
	return fmt.Sprintf("%s is answered with %d", e.request, e.status)
}

// isLoginRefused reports whether err says that the OAuth client has been revoked, or lacks a scope.
func isLoginRefused(err error) bool {
	answer, ok := errors.AsType[tailscaleError](err)
	return ok && (answer.status == http.StatusUnauthorized || answer.status == http.StatusForbidden)
}

type tailnetDevice struct {
	NodeID, Hostname string
	Tags             []string
	// Created is empty for a device that another tailnet has shared.
	Created string
}

// sameTailnetName returns the other Devenvs whose Tailscale operators have the same host name in the same tailnet.
func (r *Reconciler) sameTailnetName(ctx context.Context, p *Pass) ([]v1alpha1.Devenv, error) {
	own := p.Spec.Integrations.Tailscale
	if own == nil {
		return nil, nil
	}
	var all v1alpha1.DevenvList
	err := r.Client.List(ctx, &all, kube.Unsynced, client.UnsafeDisableDeepCopy)
	return slices.DeleteFunc(all.Items, func(other v1alpha1.Devenv) bool {
		theirs := other.Spec.Integrations.Tailscale
		return other.UID == p.UID || theirs == nil || theirs.Tailnet != own.Tailnet || other.ClusterName() != p.ClusterName()
	}), health.Unobserved("Devenvs", err)
}

func (r *Reconciler) checkTailnetName(ctx context.Context, p *Pass) error {
	others, err := r.sameTailnetName(ctx, p)
	if slices.ContainsFunc(others, func(other v1alpha1.Devenv) bool { return !other.CreationTimestamp.After(p.CreationTimestamp.Time) }) {
		return health.Stalled(v1alpha1.ReasonNameTaken,
			"an older Devenv is %s in that tailnet; create this one again with another spec.name",
			tailnetHost(p.Devenv))
	}
	return err
}

// whyStayAwake returns why a cluster must not sleep when it seems idle, or nil.
func (p *Pass) whyStayAwake() *health.Problem {
	if tailscale := p.Spec.Integrations.Tailscale; tailscale == nil || tailscale.AllowSleep {
		return nil
	}
	return health.Waiting(v1alpha1.ReasonUnobserved,
		"stays awake, since its use over the tailnet is not seen and would not wake it; "+
			"to let it sleep anyway, set integrations.tailscale.allowSleep")
}

// readProxies records in status the devices that the cluster's Tailscale operator runs. Each keeps its ID in a Secret.
func (p *Pass) readProxies(ctx context.Context, inside *Inside) error {
	if p.Status.Tailnet == nil {
		return nil
	}
	list, err := inside.CoreV1().Secrets("").List(ctx, metav1.ListOptions{LabelSelector: "tailscale.com/managed=true"})
	if err != nil {
		return err
	}
	var ids []string
	for _, secret := range list.Items {
		if id := string(secret.Data["device_id"]); deviceID.MatchString(id) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	p.Status.Tailnet.Proxies = ids[:min(len(ids), maxProxies)]
	return nil
}

// removeDevices deletes the cluster's devices from the tailnet, which frees their names. If the Devenv's OAuth Secret is
// gone and no copy of it works, it records a warning Event instead, so that a namespace can still be deleted.
func (r *Reconciler) removeDevices(ctx context.Context, p *Pass) error {
	tailscale := p.Spec.Integrations.Tailscale
	if tailscale == nil {
		return nil
	}
	giveUp := func() {
		p.Event(corev1.EventTypeWarning, v1alpha1.ReasonTailscaleError,
			"its Secret is gone, so remove the device "+tailnetHost(p.Devenv)+" and its proxies from the tailnet yourself")
	}
	login, isSpare, err := r.readLogin(ctx, p)
	if err != nil {
		return err
	}
	if login == nil {
		giveUp()
		return nil
	}
	others, err := r.sameTailnetName(ctx, p)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, tailscaleTimeout)
	defer cancel()
	oauth := clientcredentials.Config{
		ClientID:     string(login["client_id"]),
		ClientSecret: string(login["client_secret"]),
		TokenURL:     r.TailscaleAPI + "/api/v2/oauth/token",
		AuthStyle:    oauth2.AuthStyleInParams,
	}
	if tag := tailscale.DeviceTag; tag != "" && !isOwnTag(p.Devenv, tag) {
		p.Event(corev1.EventTypeWarning, v1alpha1.ReasonTailscaleError,
			fmt.Sprintf(
				"other clusters may use %s too, so no device is removed for having it; only tag:%s is known to be its own",
				tag, tailnetHost(p.Devenv)))
	}
	err = deleteDevices(ctx, oauth.Client(ctx), r.TailscaleAPI+"/api/v2", func(device tailnetDevice) bool {
		// If another Devenv has the same name, a device with that name may belong to either. The last of them to be
		// deleted removes it.
		return mayBeOwn(p.Devenv, device) && (isOwnProxy(p.Devenv, device) || len(others) == 0 && hasOwnName(p.Devenv, device))
	})
	if isSpare && isLoginRefused(err) {
		giveUp()
		return nil
	}
	if err != nil {
		return health.Waiting(v1alpha1.ReasonTailscaleError,
			"removing its devices from the tailnet: %v; "+
				"give the OAuth client the scope devices:core or, to leave them, remove integrations.tailscale",
			err)
	}
	return nil
}

// isOwnTag reports whether tag names this cluster and no other. The operator's usual tag:k8s is on every cluster's devices.
func isOwnTag(env *v1alpha1.Devenv, tag string) bool { return tag == "tag:"+tailnetHost(env) }

// mayBeOwn reports whether device joined after the Devenv was created. A device without tags is a person's own,
// whatever its name.
func mayBeOwn(env *v1alpha1.Devenv, device tailnetDevice) bool {
	joined, err := time.Parse(time.RFC3339, device.Created)
	return err == nil && !joined.Before(env.CreationTimestamp.Time) && len(device.Tags) > 0
}

func isOwnProxy(env *v1alpha1.Devenv, device tailnetDevice) bool {
	return env.Status.Tailnet != nil && slices.Contains(env.Status.Tailnet.Proxies, device.NodeID)
}

// hasOwnName reports whether device has the cluster's host name or tag.
func hasOwnName(env *v1alpha1.Devenv, device tailnetDevice) bool {
	tag := env.Spec.Integrations.Tailscale.DeviceTag
	return device.Hostname == tailnetHost(env) || isOwnTag(env, tag) && slices.Contains(device.Tags, tag)
}

func deleteDevices(ctx context.Context, authenticated *http.Client, api string, ours func(tailnetDevice) bool) error {
	call := func(method, path string) ([]byte, error) {
		request, err := http.NewRequestWithContext(ctx, method, api+path, nil)
		if err != nil {
			return nil, err
		}
		response, err := authenticated.Do(request)
		if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
			return nil, tailscaleError{"signing in", refusal.Response.StatusCode}
		}
		if err != nil {
			return nil, err
		}
		defer response.Body.Close()
		gone := method == http.MethodDelete && response.StatusCode == http.StatusNotFound
		if response.StatusCode != http.StatusOK && !gone {
			return nil, tailscaleError{method + " " + path, response.StatusCode}
		}
		return io.ReadAll(io.LimitReader(response.Body, maxResponseBytes))
	}
	body, err := call(http.MethodGet, "/tailnet/-/devices")
	if err != nil {
		return err
	}
	var list struct{ Devices []tailnetDevice }
	if err := json.Unmarshal(body, &list); err != nil {
		return err
	}
	for _, device := range list.Devices {
		if !ours(device) {
			continue
		}
		if _, err := call(http.MethodDelete, "/device/"+url.PathEscape(device.NodeID)); err != nil {
			return err
		}
	}
	return nil
}
