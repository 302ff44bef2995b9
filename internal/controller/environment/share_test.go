package environment

import (
	"testing"
)

func TestAShareOnOpenShiftAsksForTheDefaultCertificate(t *testing.T) {
	sharing := Sharing{Domain: "apps.example.com", TLS: true, OpenShift: true}
	tls := get[items](sharing.route("team", "web", 80).Object, "spec.tls")
	if len(tls) != 1 || len(tls[0].(fields)) != 0 {
		t.Errorf("spec.tls is %v, want one empty entry", tls)
	}
}
