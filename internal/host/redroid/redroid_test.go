package redroid

import (
	"errors"
	"strings"
	"testing"
	"testing/fstest"
)

func TestWhichKernelsCanRunAndroid(t *testing.T) {
	binder := &fstest.MapFile{Data: []byte("nodev\tproc\nnodev\tbinder\n")}
	for name, c := range map[string]struct {
		proc     fstest.MapFS
		pageSize int
		want     error
	}{
		"all that it needs": {fstest.MapFS{"filesystems": binder, "net/if_inet6": {}}, 4096, nil},
		"no binderfs":       {fstest.MapFS{"filesystems": {Data: []byte("nodev\tproc\n")}, "net/if_inet6": {}}, 4096, ErrNoBinder},
		"no IPv6":           {fstest.MapFS{"filesystems": binder}, 4096, ErrUnsupportedKernel},
		"large pages":       {fstest.MapFS{"filesystems": binder, "net/if_inet6": {}}, 65536, ErrUnsupportedKernel},
	} {
		if got := CheckKernel(c.proc, c.pageSize); !errors.Is(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestAndroidGetsThePodsNameServersUnlessItHasOthers(t *testing.T) {
	const pods = "search dev.svc.cluster.local\n# nameserver 192.0.2.1\nnameserver 10.96.0.10\nnameserver fd00::a\noptions ndots:5\n"
	for _, c := range []struct{ args, resolvConf, added string }{
		{"qemu=1", pods, " androidboot.redroid_net_dns1=10.96.0.10 androidboot.redroid_net_dns2=fd00::a androidboot.redroid_net_ndns=2"},
		{"androidboot.redroid_net_ndns=1 androidboot.redroid_net_dns1=192.0.2.53", pods, ""},
		{"net.eth0.dns1=192.0.2.53", pods, ""},
		{"qemu=1", "", ""},
	} {
		if got := strings.Join(withNameServers(strings.Fields(c.args), c.resolvConf), " "); got != c.args+c.added {
			t.Errorf("got %q, want %q", got, c.args+c.added)
		}
	}
}

func TestOnlyTheModeAutoGivesUpItsGPU(t *testing.T) {
	for mode, want := range map[string]string{"auto": "guest", "host": "host", "guest": "guest"} {
		if got := withoutGPU([]string{gpuMode + mode})[0]; got != gpuMode+want {
			t.Errorf("%s becomes %s", mode, got)
		}
	}
}

func TestALayerFitsOnlyTheBaseThatItWasWrittenOn(t *testing.T) {
	base, layer := t.TempDir(), t.TempDir()
	expect := func(what string, got, want error) {
		t.Helper()
		if !errors.Is(got, want) {
			t.Fatalf("%s: got %v, want %v", what, got, want)
		}
	}
	expect("a layer with no record", MatchBase(base, layer, false), nil)
	expect("the same base again", MatchBase(base, layer, false), nil)

	expect("writing the base", MarkBaseChanged(base), nil)
	expect("a changed base", MatchBase(base, layer, false), ErrBaseChanged)
	expect("a second try", MatchBase(base, layer, false), ErrBaseChanged)
	expect("an allowed change", MatchBase(base, layer, true), nil)
	expect("the base that was allowed", MatchBase(base, layer, false), nil)

	expect("writing the base again", MarkBaseChanged(base), nil)
	expect("a further change", MatchBase(base, layer, false), ErrBaseChanged)
	expect("a reset", Empty(layer), nil)
	expect("a layer that was reset", MatchBase(base, layer, false), nil)
}
