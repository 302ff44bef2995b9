package share

import "testing"

func TestAShareOnOpenShiftAsksForTheDefaultCertificate(t *testing.T) {
	settings := Settings{Domain: "apps.example.com", TLS: true, OpenShift: true}
	tls := settings.Route("web.apps.example.com", "web", 80).Object["spec"].(fields)["tls"].(items)
	if len(tls) != 1 || len(tls[0].(fields)) != 0 {
		t.Errorf("spec.tls is %v, want one empty entry", tls)
	}
}
