package node

import "testing"

func TestOnlyALongAndLargeRiseIsASurge(t *testing.T) {
	for name, test := range map[string]struct {
		mebibytes []int64
		want      bool
	}{
		"a collection":           {[]int64{25, 40, 55}, true},
		"a slow and steady load": {[]int64{15, 20, 25, 30, 35, 40}, true},
		"one answer":             {[]int64{30, 55, 55, 55}, false},
		"probes":                 {[]int64{20, 20, 30, 30, 40, 40, 50}, false},
		"a small job of its own": {[]int64{12, 14, 16, 18, 18}, false},
	} {
		s := newSurge(10*mebibyte, 410*mebibyte)
		got := false
		for _, resident := range test.mebibytes {
			got = s.look(resident*mebibyte) || got
		}
		if got != test.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
