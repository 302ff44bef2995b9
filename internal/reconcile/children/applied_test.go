package children

import (
	"encoding/json"
	"strings"
	"testing"

	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

func TestOwnsAll(t *testing.T) {
	const ports, portsOwned = `{"ports":[{"port":80,"name":"a"}]}`, `{"f:ports":{"k:{\"port\":80,\"protocol\":\"TCP\"}":{".":{},"f:port":{},"f:name":{}}}}`
	for name, c := range map[string]struct {
		applied, owned, live string
		want                 bool
	}{
		"an atomic list that is still ours": {
			`{"subjects":[{"name":"a"}]}`,
			`{"f:subjects":{}}`,
			`{"subjects":[{"name":"a","apiGroup":"x"}]}`,
			true,
		},
		"an atomic list that was added to":       {`{"subjects":[{"name":"a"}]}`, `{}`, `{"subjects":[{"name":"a"},{"name":"b"}]}`, false},
		"an item whose key has a default":        {ports, portsOwned, ports, true},
		"an item that has lost a field":          {ports, strings.Replace(portsOwned, `,"f:name":{}`, "", 1), ports, false},
		"a set that has lost an item":            {`{"set":["a","b"]}`, `{"f:set":{"v:\"a\"":{}}}`, `{"set":["a"]}`, false},
		"another's key beside ours":              {`{"labels":{"a":"1"}}`, `{"f:labels":{"f:a":{}}}`, `{"labels":{"a":"1","b":"2"}}`, true},
		"an object whose only field was changed": {`{"spec":{"size":1}}`, `{"f:spec":{}}`, `{"spec":{"size":2}}`, false},
		"an empty list":                          {`{"env":[]}`, `{}`, `{}`, true},
	} {
		var applied, live object
		var owned fieldpath.Set
		if json.Unmarshal([]byte(c.applied), &applied) != nil ||
			json.Unmarshal([]byte(c.live), &live) != nil ||
			owned.FromJSON(strings.NewReader(c.owned)) != nil {
			t.Fatalf("%s: bad JSON in the table", name)
		}
		if got := ownsAll(&owned, applied, live); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
