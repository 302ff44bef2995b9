package render

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/manifest"
)

func newAdapter(t testing.TB, sharing string) *Adapter {
	adapter := &Adapter{Preview: &v1alpha1.Preview{ObjectMeta: metav1.ObjectMeta{Name: "shop-pr-1"}}}
	if err := yaml.Unmarshal([]byte(sharing), &adapter.Sharing); err != nil {
		t.Fatal(err)
	}
	return adapter
}

func documentsOf(t *testing.T, objects ...string) []*manifest.Document {
	documents, err := manifest.Read("test", strings.NewReader("---\n"+strings.Join(objects, "\n---\n")))
	if err != nil {
		t.Fatal(err)
	}
	return documents
}

const (
	ingress   = "{apiVersion: networking.k8s.io/v1, kind: Ingress, "
	httpRoute = "{apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, "
	service   = "{apiVersion: v1, kind: Service, metadata: {name: web}, "
	byIngress = "{domain: p.example, tls: true, annotations: {auth: required}, ingress: {className: private, tlsSecretName: wildcard}}"
	byGateway = "{domain: p.example, httpRoute: {parentRefs: [{name: private}], filters: [{type: ExtensionRef}], requestTimeout: 0s}}"
)

func TestRoutesLoseAllThatIsProductions(t *testing.T) {
	for name, test := range map[string]struct {
		sharing     string
		given, want []string
		note        string
	}{
		"an Ingress with a fixed host, a certificate and a default backend": {
			sharing: byIngress,
			given: []string{ingress + `metadata: {name: web, annotations: {auth: none, own: kept, kubernetes.io/ingress.class: public,
			  cert-manager.io/cluster-issuer: live, nginx.ingress.kubernetes.io/server-alias: example.com}},
			  spec: {tls: [{hosts: [shop.example.com], secretName: live}], defaultBackend: {service: {name: web}},
			    rules: [{host: shop.example.com, http: {paths: [{path: /api}]}}]}}`},
			want: []string{ingress + `metadata: {name: web, annotations: {auth: required, own: kept}},
			  spec: {ingressClassName: private, tls: [{hosts: [shop-pr-1--shop.p.example], secretName: wildcard}],
			    rules: [{host: shop-pr-1--shop.p.example, http: {paths: [{path: /api}, {path: /, pathType: Prefix, backend: {service: {name: web}}}]}}]}}`},
		},
		"an HTTPRoute with no host": {
			sharing: byGateway,
			given:   []string{httpRoute + "metadata: {name: web}, spec: {parentRefs: [{name: public}], rules: [{filters: [{type: URLRewrite}]}]}}"},
			want: []string{httpRoute + `metadata: {name: web}, spec: {parentRefs: [{name: private}], hostnames: [shop-pr-1--www.p.example],
			  rules: [{timeouts: {request: 0s}, filters: [{type: ExtensionRef}, {type: URLRewrite}]}]}}`},
		},
		"the other kind of route": {sharing: byGateway, given: []string{ingress + "metadata: {name: web}}"}, note: "only an HTTPRoute"},
		"no domain":               {sharing: "{}", given: []string{ingress + "metadata: {name: web}}"}, note: "no domain"},
		"a database's load balancer": {
			sharing: byIngress,
			given: []string{service + `spec: {type: LoadBalancer, loadBalancerIP: 192.0.2.1, externalIPs: [192.0.2.2], clusterIP: 10.0.0.9,
			  externalTrafficPolicy: Local, ports: [{port: 5432, nodePort: 30001}]}}`},
			want: []string{service + "spec: {type: ClusterIP, ports: [{port: 5432}]}}"},
		},
		"a headless Service": {
			sharing: byIngress,
			given:   []string{service + "spec: {clusterIP: None}}"},
			want:    []string{service + "spec: {clusterIP: None}}"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			asJSON := func(documents []*manifest.Document) (texts []string) {
				for _, document := range documents {
					text, _ := json.MarshalIndent(document.Object, "", " ")
					texts = append(texts, string(text))
				}
				return texts
			}
			flat := func(objects []string) []*manifest.Document {
				for i := range objects {
					objects[i] = strings.Join(strings.Fields(objects[i]), " ")
				}
				if len(objects) == 0 {
					return nil
				}
				return documentsOf(t, objects...)
			}
			adapter := newAdapter(t, test.sharing)
			got, problems := adapter.adaptRoutes(flat(test.given))
			if diff := cmp.Diff(asJSON(flat(test.want)), asJSON(got)); diff != "" || len(problems) > 0 {
				t.Error(problems, diff)
			}
			if notes := strings.Join(adapter.Notes, "\n"); !strings.Contains(notes, test.note) || test.note == "" && notes != "" {
				t.Errorf("the notes are %q, want %q", notes, test.note)
			}
		})
	}
}

func TestASettingThatStillNamesProductionIsNoted(t *testing.T) {
	adapter := newAdapter(t, byIngress)
	adapter.adaptRoutes(documentsOf(t,
		ingress+"metadata: {name: web}, spec: {rules: [{host: shop.example.com}]}}",
		"{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {url: 'https://shop.example.com/'}}"))
	if len(adapter.Notes) != 1 || !strings.Contains(adapter.Notes[0], "ConfigMap settings") {
		t.Errorf("the notes are %q", adapter.Notes)
	}
}

func TestDistinctHostsStayDistinctAndValid(t *testing.T) {
	adapter := newAdapter(t, byIngress)
	adapter.Preview.Name = strings.Repeat("p", v1alpha1.MaxPreviewName)
	host := rapid.StringMatching(`(\*|api|API|www|a{15,18}|a--b)(\.(a|b))?\.example\.com`)
	rapid.Check(t, func(t *rapid.T) {
		hosts := rapid.SliceOfDistinct(host, rapid.ID).Draw(t, "hosts")
		parts := adapter.partsOf(hosts)
		var seen []string
		for _, host := range hosts {
			label := fmt.Sprint(adapter.Preview.Name, "--", parts[host])
			if len(validation.IsDNS1123Label(label)) > 0 || slices.Contains(seen, label) {
				t.Fatalf("%s becomes %s, beside %v", host, label, seen)
			}
			seen = append(seen, label)
		}
	})
}
