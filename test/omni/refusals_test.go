//go:build linux

package omni

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
)

func TestTheSchemaRefuses(t *testing.T) {
	s := shared(t)
	for spec, refusal := range map[string]string{
		"ctrlReplicas: 2":                             "must be 1, 3 or 5",
		"workerReplicas: -1":                          "greater than or equal to 0",
		"k8sVersion: latest":                          "should match",
		"zone: north":                                 "for the provider omni",
		"provider: omni, k8sVersion: v1.33.1":         "needs cloudProvider",
		usual + "sleep: {}":                           "cannot stop its machines",
		usual + "serviceType: NodePort":               "for the provider hosted",
		usual + `zone: "a: b"`:                        "should match",
		"bootstrap: [{}]":                             "exactly one of",
		strings.Replace(usual, "v1.33.1", "v1.33", 1): "a whole k8sVersion",
	} {
		s.Refused(kit.ApplyYAML(s.Ctx, s.Access, s.Name, kit.ObjectYAML("Devenv", "bad", spec), client.DryRunAll), refusal)
	}
	s.create("fixed", "templateCM: none")
	for _, edit := range []string{"ctrlReplicas: 3", "ctrlMachineType: big", "name: other", "cloudProvider: aws"} {
		s.Refused(s.change("fixed", edit), "cannot change")
	}
}

func TestADevenvGivesItsAuthorNothingElse(t *testing.T) {
	s := shared(t)
	userWith := func(name, rules string) client.Client {
		s.Apply(fmt.Sprintf(
			`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: %s}, rules: [{apiGroups: [dormouse.dev], resources: [devenvs], verbs: [list, create, patch]}, %s]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: %[1]s}, roleRef: {kind: Role, name: %[1]s}, subjects: [{kind: User, name: %[1]s}]}`,
			name, rules))
		config := rest.CopyConfig(s.Config)
		config.Impersonate.UserName = name
		user, err := kit.NewClient(config)
		s.Must(err)
		s.Eventually(func() error { return user.List(s.Ctx, &v1alpha1.DevenvList{}, client.InNamespace(s.Name)) })
		return user
	}
	author := userWith("author", "")
	trusted := userWith("trusted",
		`{apiGroups: ["", dormouse.dev], resources: [secrets, configmaps, services, devenvs], verbs: [get, create, use-omni]}`)
	for spec, refusal := range map[string]string{
		"workerReplicas: 1, integrations: {}, bootstrap: [{manifest: '{}'}]": "",
		usual: "use-omni",
		"integrations: {github: {secretRef: {name: s}}}": "Secrets that you cannot read",
		"bootstrap: [{secretRef: {name: s}}]":            "Secrets that you cannot read",
		"bootstrap: [{configMapRef: {name: c}}]":         "ConfigMaps that you cannot read",
		"serviceType: LoadBalancer":                      "open a port to the outside",
	} {
		manifest := kit.ObjectYAML("Devenv", "mine", spec)
		s.Must(kit.ApplyYAML(s.Ctx, trusted, s.Name, manifest, client.DryRunAll))
		if err := kit.ApplyYAML(s.Ctx, author, s.Name, manifest, client.DryRunAll); refusal == "" {
			s.Must(err)
		} else {
			s.Refused(err, refusal)
		}
	}
	for namespace, want := range map[string]string{claimsNamespace: "yes\n", s.Name: "no\n"} {
		may, _ := s.Kubectl(
			s.Ctx,
			"",
			"auth",
			"can-i",
			"create",
			"tanuunodes.tanuu.dev",
			"-n",
			namespace,
			"--as=system:serviceaccount:"+kit.System+":dormouse-controller",
		)
		equal(s, "whether the controller may make claims in "+namespace, may, want)
	}
}
