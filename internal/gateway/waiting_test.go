//go:build linux

package gateway

import (
	"bytes"
	"testing"
)

var pageLoads = map[string]bool{
	"GET / HTTP/1.1\r\nHost: a\r\nAccept: text/html,*/*;q=0.8\r\n\r\n":                      true,
	"GET /a?b HTTP/1.1\r\nHost: a\r\naccept: text/html\r\nSec-Fetch-Mode: navigate\r\n\r\n": true,
	"GET / HTTP/1.1\r\nHost: a\r\nAccept: text/html\r\nSec-Fetch-Mode: cors\r\n\r\n":        false,
	"GET / HTTP/1.1\r\nHost: a\r\nAccept: text/html\r\nUpgrade: websocket\r\n\r\n":          false,
	"POST / HTTP/1.1\r\nHost: a\r\nAccept: text/html\r\nContent-Length: 3\r\n\r\na=b":       false,
	"GET / HTTP/1.1\r\nHost: a\r\nAccept: */*\r\n\r\n":                                      false,
	"GET / HTTP/1.1\r\nHost: a\r\nAccept: text/html\r\n":                                    false,
	"\x16\x03\x01\x02\x00": false,
	"":                     false,
}

func TestOnlyAPageLoadGetsTheWaitingPage(t *testing.T) {
	for head, want := range pageLoads {
		if got := isPageLoad([]byte(head)); got != want {
			t.Errorf("%q: got %v", head, got)
		}
	}
}

func FuzzIsPageLoad(f *testing.F) {
	for head := range pageLoads {
		f.Add([]byte(head))
	}
	f.Fuzz(func(t *testing.T, head []byte) {
		if isPageLoad(head) && !bytes.HasPrefix(head, []byte("GET ")) {
			t.Errorf("%q would be lost to a reload", head)
		}
	})
}
