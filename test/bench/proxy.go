//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/test/internal/kit"
	"dormouse.dev/dormouse/test/internal/sandbox"
)

const (
	proxyRounds       = 9
	directRounds      = 3
	webPort, bulkPort = 8001, 8002
	// splicedPort leads to bulkPort through HAProxy with splicing on, which its default is not.
	splicedPort = 8003
	// httpPort leads to webPort through a proxy that reads the HTTP.
	httpPort        = 8004
	idleConnections = 5000
)

// The load and the backend need the other half of the machine.
var proxyThreads = max(1, runtime.NumCPU()/2)

const haproxyDefaults = `
global
  nbthread %d
  maxconn 6000
defaults
  timeout connect 5s
  timeout client 60s
  timeout server 60s
`

// proxiedBrowser has wrk send the headers that a browser's request has behind an ingress controller.
var proxiedBrowser = []string{
	"-H", "User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
	"-H", "Accept: text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8",
	"-H", "Accept-Encoding: gzip, deflate, br",
	"-H", "Sec-Fetch-Mode: navigate",
	"-H", "X-Forwarded-For: 203.0.113.7",
	"-H", "X-Forwarded-Proto: https",
}

// path is one way to the backend.
type path struct{ web, bulk, http netip.AddrPort }

func proxy(ctx context.Context, tools *kit.Tools) ([]figure, error) {
	// Sockets in TIME_WAIT would make each run of new connections slower than the last. This setting is the sandbox's own.
	if err := os.WriteFile("/proc/sys/net/ipv4/tcp_max_tw_buckets", []byte("0"), 0); err != nil {
		return nil, err
	}
	plane, err := kit.StartPlane(ctx, tools, false)
	if err != nil {
		return nil, err
	}
	defer plane.Stop()
	backend := sandbox.NextAddress()
	peer := sandbox.NextAddress()
	// The backend is a second HAProxy that answers by itself, which is the quickest web server at hand.
	if err := errors.Join(
		startHAProxy(ctx, plane, "backend", netip.AddrPortFrom(backend, webPort),
			"  mode http\n  http-request return status 200 content-type text/plain string ok\n"),
		serveBulk(ctx, netip.AddrPortFrom(backend, bulkPort)),
		startHAProxy(ctx, plane, "peer", netip.AddrPortFrom(peer, webPort), fmt.Sprintf(
			"  mode tcp\n  server web %[1]s:%[3]d\nlisten bulk\n  bind %[2]s:%[4]d\n  server bulk %[1]s:%[4]d\n"+
				"listen spliced\n  bind %[2]s:%[5]d\n  option splice-response\n  server bulk %[1]s:%[4]d\n"+
				"listen http\n  bind %[2]s:%[6]d\n  mode http\n  http-reuse always\n  server web %[1]s:%[3]d\n",
			backend,
			peer,
			webPort,
			bulkPort,
			splicedPort,
			httpPort)),
	); err != nil {
		return nil, err
	}
	gateway, ours, err := startGatewayTo(ctx, plane, backend)
	if err != nil {
		return nil, err
	}
	theirs := path{netip.AddrPortFrom(peer, webPort), netip.AddrPortFrom(peer, bulkPort), netip.AddrPortFrom(peer, httpPort)}

	// First, while the gateway's heap has no slack from other load to hide the growth in.
	perConnection, err := idleCost(ctx, gateway, ours.web)
	if err != nil {
		return nil, err
	}
	direct := path{netip.AddrPortFrom(backend, webPort), netip.AddrPortFrom(backend, bulkPort), netip.AddrPortFrom(backend, webPort)}
	spliced := path{bulk: netip.AddrPortFrom(peer, splicedPort)}
	requests := func(p path) (float64, error) { return wrk(ctx, tools, p.web) }
	connects := func(p path) (float64, error) { return wrk(ctx, tools, p.web, "-H", "Connection: close") }
	inspected := func(p path) (float64, error) { return wrk(ctx, tools, p.http, proxiedBrowser...) }
	bulk := func(p path) (float64, error) { return download(ctx, p.bulk) }

	var figures []figure
	for _, load := range []struct {
		key, unit string
		bound     *target
		theirs    path
		measure   func(path) (float64, error)
	}{
		{"requests", "per_second", atLeast(0.95), theirs, requests},
		{"connects", "per_second", atLeast(0.85), theirs, connects},
		{"http", "per_second", atLeast(1), theirs, inspected},
		{"bulk", "mib_per_second", atLeast(1.2), theirs, bulk},
		{"bulk_spliced", "mib_per_second", nil, spliced, bulk},
	} {
		samples, err := alternate(proxyRounds, ours, load.theirs, load.measure)
		if err != nil {
			return nil, err
		}
		log.Printf("%s: gateway %.0f, HAProxy %.0f", load.key, samples[0], samples[1])
		figures = append(figures,
			figure{load.key + "_ratio", median(samples[0]) / median(samples[1]), load.bound},
			figure{load.key + "_" + load.unit, median(samples[0]), nil},
			figure{"haproxy_" + load.key + "_" + load.unit, median(samples[1]), nil},
		)
		if load.theirs == spliced {
			continue
		}
		// The same load with no proxy shows how much of the machine the load and the backend take themselves.
		var unproxied []float64
		for range directRounds {
			sample, err := load.measure(direct)
			if err != nil {
				return nil, err
			}
			unproxied = append(unproxied, sample)
		}
		figures = append(figures, figure{"no_proxy_" + load.key + "_" + load.unit, median(unproxied), nil})
	}
	return append(figures, figure{"kib_per_idle_connection", perConnection, atMost(24)}, figure{"threads", float64(proxyThreads), nil}), nil
}

func startHAProxy(ctx context.Context, plane *kit.Plane, name string, address netip.AddrPort, rest string) error {
	file := plane.Dir.Path(name + ".cfg")
	config := fmt.Sprintf(haproxyDefaults, proxyThreads) + fmt.Sprintf("listen web\n  bind %s\n", address) + rest
	if err := os.WriteFile(file, []byte(config), 0o644); err != nil {
		return err
	}
	plane.Group.Start(name, plane.Path(kit.HAProxy), "-db", "-f", file)
	return plane.Group.Await(ctx, name, func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address.String())
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

// startGatewayTo sets up an Application whose pod is at backend, so that load takes the whole
// path of a real connection: the client's pod is looked up, its access checked, and its use counted.
func startGatewayTo(ctx context.Context, plane *kit.Plane, backend netip.Addr) (*kit.Server, path, error) {
	_, controllerErr := plane.StartController(ctx)
	gateway, gatewayErr := plane.StartGateway(ctx, gatewayName, "--threads="+strconv.Itoa(proxyThreads))
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "bench", Name: "web", OwnerReferences: []metav1.OwnerReference{
		{APIVersion: "apps/v1", Kind: "Deployment", Name: "web", UID: "unchecked", Controller: new(true)},
	}}}
	caller := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "bench", Name: "load"}}
	app := kit.AppYAML(
		"web",
		fmt.Sprintf(
			"image: never-run, sleep: {after: 1h}, service: {ports: [{port: %d}, {port: %d}, {name: http, port: %d, targetPort: %[1]d}]}",
			webPort, bulkPort, httpPort),
	)
	if err := errors.Join(controllerErr, gatewayErr, plane.NewNamespace(ctx, "bench"), plane.CreatePod(ctx, pod),
		plane.MarkRunning(ctx, pod, backend), plane.CreatePod(ctx, caller), plane.MarkRunning(ctx, caller, sandbox.DefaultSource),
		kit.ApplyYAML(ctx, plane, "bench", app)); err != nil {
		return nil, path{}, err
	}
	ports, err := plane.Entrance(ctx, client.ObjectKey{Namespace: "bench", Name: "application-web"}, gateway)
	if err != nil {
		return nil, path{}, err
	}
	return gateway, path{web: ports[0], bulk: ports[1], http: ports[2]}, nil
}
