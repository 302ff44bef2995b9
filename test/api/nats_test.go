//go:build linux

package api

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"
	"k8s.io/client-go/util/cert"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/host/process"
	"dormouse.dev/dormouse/test/internal/kit"
	"dormouse.dev/dormouse/test/internal/sandbox"
)

// natsCluster is three servers as a hosted service would run them: with TLS, and with an account that must give each stream a size.
type natsCluster struct {
	dir     string
	hosts   []string
	servers map[string]*process.Server
}

func (c *natsCluster) path(name string) string { return filepath.Join(c.dir, name) }

func (c *natsCluster) urls(scheme, port string) string {
	return scheme + "://" + strings.Join(c.hosts, ":"+port+","+scheme+"://") + ":" + port
}

func (c *natsCluster) start(host string) {
	c.servers[host] = plane.Group.Start("nats-"+host, plane.Path(kit.NATS), "--config", c.path(host+".conf"))
}

// natsAccounts returns the part of a server's configuration that defines the accounts, and a user's credentials file.
func natsAccounts(s *kit.Space) (config, creds string) {
	newKey := func(prefix nkeys.PrefixByte) (nkeys.KeyPair, string) {
		pair, err := nkeys.CreatePair(prefix)
		s.Must(err)
		return pair, s.Text(pair.PublicKey())
	}
	operator, operatorID := newKey(nkeys.PrefixByteOperator)
	_, systemID := newKey(nkeys.PrefixByteAccount)
	account, accountID := newKey(nkeys.PrefixByteAccount)
	user, userID := newKey(nkeys.PrefixByteUser)
	claims := jwt.NewAccountClaims(accountID)
	claims.Limits.JetStreamLimits = jwt.JetStreamLimits{DiskStorage: 900 << 20, Streams: -1, Consumer: -1, MaxBytesRequired: true}
	seed, err := user.Seed()
	s.Must(err)
	file, err := jwt.FormatUserConfig(s.Text(jwt.NewUserClaims(userID).Encode(account)), seed)
	s.Must(err)
	return fmt.Sprintf("operator: %q\nsystem_account: %s\nresolver: MEMORY\nresolver_preload: {%[2]s: %q, %s: %q}\n",
		s.Text(jwt.NewOperatorClaims(operatorID).Encode(operator)),
		systemID, s.Text(jwt.NewAccountClaims(systemID).Encode(operator)),
		accountID, s.Text(claims.Encode(operator))), string(file)
}

func startNATS(s *kit.Space) *natsCluster {
	c := &natsCluster{dir: s.T.TempDir(), servers: map[string]*process.Server{}}
	accounts, creds := natsAccounts(s)
	files := map[string]string{"creds": creds}
	for range 3 {
		c.hosts = append(c.hosts, sandbox.NextAddress().String())
	}
	for _, host := range c.hosts {
		chain, key, err := cert.GenerateSelfSignedCertKey(host, nil, nil)
		s.Must(err)
		files[host+".crt"], files[host+".key"] = string(chain), string(key)
		files["ca.crt"] += string(chain)
		files[host+".conf"] = accounts + fmt.Sprintf(`server_name: %q, listen: "%s:4222"
			tls: {cert_file: "%[3]s.crt", key_file: "%[3]s.key"}
			jetstream: {store_dir: %[3]q, max_file_store: 1G}
			cluster: {name: flows, listen: "%[2]s:6222", routes: ["%[4]s"]}`,
			strings.ReplaceAll(host, ".", "-"), host, c.path(host), strings.ReplaceAll(c.urls("nats", "6222"), ",", `","`))
	}
	for name, content := range files {
		s.Must(os.WriteFile(c.path(name), []byte(content), 0o600))
	}
	for _, host := range c.hosts {
		c.start(host)
	}
	s.T.Cleanup(func() {
		for _, server := range c.servers {
			server.Stop()
		}
	})
	return c
}

// leaderOf waits until all three servers have the whole of a stream, and returns the address of the one that leads it.
func (c *natsCluster) leaderOf(ctx context.Context, stream string) (host string, err error) {
	err = kit.Eventually(ctx, kit.Timeout, func() error {
		conn, err := nats.Connect(c.urls("tls", "4222"), nats.UserCredentials(c.path("creds")), nats.RootCAs(c.path("ca.crt")))
		if err != nil {
			return err
		}
		defer conn.Close()
		streams, _ := jetstream.New(conn)
		found, err := streams.Stream(ctx, stream)
		if err != nil {
			return err
		}
		group := found.CachedInfo().Cluster
		isAway := func(peer *jetstream.PeerInfo) bool { return peer.Offline || !peer.Current }
		if group.Leader == "" || len(group.Replicas) != 2 || slices.ContainsFunc(group.Replicas, isAway) {
			return errors.New("the stream does not have three current copies")
		}
		host = strings.ReplaceAll(group.Leader, "-", ".")
		return nil
	})
	return host, err
}

func TestDurableRunsSurviveTheLeadersOfANATSCluster(t *testing.T) {
	kit.Slow(t, "it waits for several elections")
	s := shared(t)
	cluster := startNATS(s)
	s.Kube("create", "secret", "generic", "nats", "--from-file="+cluster.path("ca.crt"))
	s.Object("FlowModule", "standard", fmt.Sprintf("store: {url: %q, replicas: 3, secretName: nats}", cluster.urls("tls", "4222")))
	rig, err := plane.StartDurableRig(s.Ctx, s.Name, true)
	s.Must(err)
	defer rig.Stop()
	s.Must(rig.Processes[0].StandForPod(s.Ctx, s.Name, v1alpha1.StandardModule))
	s.AwaitReady("flow/rig", v1alpha1.ReasonStoreUnavailable, "Authorization Violation")
	s.Kube("delete", "secret", "nats")
	s.Kube("create", "secret", "generic", "nats", "--from-file="+cluster.path("ca.crt"), "--from-file="+cluster.path("creds"))
	s.AwaitReady("flow/rig", v1alpha1.ReasonFlowRunning)

	steps := "dormouse_v1_" + s.Name + "_steps"
	streams := []string{steps, "KV_dormouse_v1_" + s.Name + "_ledger", steps}
	rig.Crash = func(ctx context.Context, turn int) error {
		leader, err := cluster.leaderOf(ctx, streams[turn])
		if err != nil {
			return err
		}
		_ = syscall.Kill(cluster.servers[leader].PID(), syscall.SIGKILL)
		cluster.servers[leader].Stop()
		cluster.start(leader)
		_, err = cluster.leaderOf(ctx, streams[turn])
		return err
	}
	const runs = 6000
	s.Must(rig.Submit(s.Ctx, runs, len(streams)))
	lost, repeated := rig.Await(s.Ctx)
	t.Logf("of %d runs, %d were lost, and %d calls came again with the same key", runs, lost, repeated)
	if lost > 0 {
		t.Errorf("%d accepted runs were lost", lost)
	}
}
