package devenv

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

const tailscaleTimeout = 20 * time.Second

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

// removeDevices deletes the cluster's devices from the tailnet, which frees their names. If the OAuth Secret is gone,
// as it may be when the namespace is being deleted, it records a warning Event instead.
func (r *Reconciler) removeDevices(ctx context.Context, p *Pass) error {
	tailscale := p.Spec.Integrations.Tailscale
	if tailscale == nil {
		return nil
	}
	login, err := r.readCredential(ctx, p, copiesOf(p.Spec.Integrations)[0])
	if problem, ok := errors.AsType[*health.Problem](err); ok && problem.Stalled {
		p.Event(corev1.EventTypeWarning, v1alpha1.ReasonTailscaleError,
			"its Secret is gone, so remove the device "+tailnetHost(p.Devenv)+" from the tailnet yourself")
		return nil
	}
	if err != nil {
		return err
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
				"other clusters may use %s too, so remove this one's devices with that tag yourself; only tag:%s is known to be its own",
				tag, tailnetHost(p.Devenv)))
	}
	err = deleteDevices(ctx, oauth.Client(ctx), r.TailscaleAPI+"/api/v2", func(device tailnetDevice) bool {
		// If another Devenv has the same name, a device may belong to either. The last of them to be deleted removes
		// it.
		return len(others) == 0 && isOwnDevice(p.Devenv, device)
	})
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

// isOwnDevice reports whether device provably belongs to the cluster: it joined after the Devenv was created, and has
// the cluster's host name or tag. A device without tags is a person's own, whatever its name.
func isOwnDevice(env *v1alpha1.Devenv, device tailnetDevice) bool {
	joined, err := time.Parse(time.RFC3339, device.Created)
	if err != nil || joined.Before(env.CreationTimestamp.Time) || len(device.Tags) == 0 {
		return false
	}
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
			return nil, fmt.Errorf("signing in is answered with %d", refusal.Response.StatusCode)
		}
		if err != nil {
			return nil, err
		}
		defer response.Body.Close()
		gone := method == http.MethodDelete && response.StatusCode == http.StatusNotFound
		if response.StatusCode != http.StatusOK && !gone {
			return nil, fmt.Errorf("%s %s is answered with %d", method, path, response.StatusCode)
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
