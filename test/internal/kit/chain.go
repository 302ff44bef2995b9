//go:build linux

package kit

import (
	"context"
	"fmt"
	"net/url"
	"strings"
)

// ApplyChain makes an Environment of so many Applications, tier1 and on, of which each needs the next. They sleep only when told to.
func (a *Access) ApplyChain(ctx context.Context, namespace, name string, tiers int) error {
	var members []string
	for tier := 1; tier <= tiers; tier++ {
		needs := fmt.Sprint("tier", tier+1)
		if tier == tiers {
			needs = ""
		}
		members = append(
			members,
			fmt.Sprintf(
				"{name: tier%d, needs: [%s], object: {apiVersion: dormouse.dev/v1alpha1, kind: Application, spec: {image: %s, "+
					"port: 8080}}}",
				tier, needs, WorkloadImage),
		)
	}
	return ApplyYAML(ctx, a, namespace, strings.Join([]string{
		"{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: chain}, roleRef: {kind: ClusterRole, name: " +
			"dormouse-edit}, subjects: [{kind: ServiceAccount, name: default}]}\n",
		ObjectYAML("EnvironmentTemplate", name, "sleep: {after: 1h}, members: ["+strings.Join(members, ", ")+"]"),
		ObjectYAML("Environment", name, "template: "+name),
	}, "---\n"))
}

// ChainURL waits until the Services NAME-tier1 and on can be reached, and returns what to Get for each to call the next.
func (c *Client) ChainURL(ctx context.Context, name string, tiers int) (chain string, err error) {
	for tier := tiers; tier > 0; tier-- {
		host := fmt.Sprintf("%s-tier%d", name, tier)
		if err := c.AwaitAddress(ctx, host+":8080"); err != nil {
			return "", err
		}
		ip, err := c.Resolve(ctx, host)
		if err != nil {
			return "", err
		}
		if chain == "" {
			chain = ip + ":8080/"
		} else {
			chain = ip + ":8080/call?url=" + url.QueryEscape("http://"+chain)
		}
	}
	return chain, nil
}
