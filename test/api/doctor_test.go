//go:build linux

package api

import (
	"regexp"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
)

func TestTheDoctorSaysWhatToMend(t *testing.T) {
	s := alone(t)
	s.Apply("{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: 80}]}}")
	s.App("web", "image: web, port: 80")
	s.AwaitReady("application/web", v1alpha1.ReasonNameTaken)
	examine := func(wantFailure bool, patterns ...string) {
		t.Helper()
		said, err := s.Run("doctor")
		if (err != nil) != wantFailure {
			t.Errorf("got the error %v, and want one: %t", err, wantFailure)
		}
		for _, pattern := range patterns {
			if !regexp.MustCompile("(?m)^" + pattern).MatchString(said) {
				t.Errorf("no line is like %q in:\n%s", pattern, said)
			}
		}
	}
	// This control plane has no node, so the chart's own pods never start.
	examine(
		false,
		"ok +kinds",
		"ok +policies",
		"ok +leader",
		"ok +sleep",
		"warning +servers",
		"warning +tunnel",
		"warning +storage",
		`\w+ +binder`,
		"warning +objects +application/web: Service web already exists.*\n +see: kubectl describe application/web -n "+s.Name,
	)

	var binding admissionv1.ValidatingAdmissionPolicyBinding
	s.Must(plane.Get(s.Ctx, client.ObjectKey{Name: "dormouse-status"}, &binding))
	unenforced := &admissionv1.ValidatingAdmissionPolicyBinding{Spec: binding.Spec}
	unenforced.Name = "dormouse-lost"
	unenforced.Spec.PolicyName = "dormouse-lost"
	s.Must(plane.Create(s.Ctx, unenforced))
	defer func() { s.Must(plane.Delete(s.Ctx, unenforced)) }()
	examine(true, "failure +policies .*: dormouse-lost\n +run: dormouse install")

	said, _ := s.Run("doctor", "cluster", "--as=nobody", "-o", "json")
	s.Contains(said, `"verdict": "skipped"`, "you may not read admission policies")
	said, err := s.Run("doctor", "cluster", "--server=https://127.0.0.1:1")
	s.Refused(err, "exit status 1")
	s.Contains(said, "no cluster answers", "dormouse up")
}
