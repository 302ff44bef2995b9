//go:build linux

package kit

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"net"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

var sshKey = func() ssh.Signer {
	_, private, _ := ed25519.GenerateKey(nil)
	signer, _ := ssh.NewSignerFromKey(private)
	return signer
}()

// AuthorizedKey is for the sshKeys of an Instance that this process will log in to.
var AuthorizedKey = strings.TrimSpace(string(ssh.MarshalAuthorizedKey(sshKey.PublicKey())))

// SSH runs a command as root over conn, and closes that.
func SSH(conn net.Conn, command string) (string, error) {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(Timeout))
	secured, channels, requests, err := ssh.NewClientConn(conn, "guest", &ssh.ClientConfig{
		User:              "root",
		Auth:              []ssh.AuthMethod{ssh.PublicKeys(sshKey)},
		HostKeyCallback:   ssh.InsecureIgnoreHostKey(),
		HostKeyAlgorithms: []string{ssh.KeyAlgoED25519},
	})
	if err != nil {
		return "", err
	}
	session, err := ssh.NewClient(secured, channels, requests).NewSession()
	if err != nil {
		return "", err
	}
	said, err := session.CombinedOutput(command)
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", command, err, said)
	}
	return strings.TrimSpace(string(said)), err
}

// SSH runs a command on an Instance, over one connection through gateway.
func (p *Plane) SSH(ctx context.Context, gateway *Server, instance client.ObjectKey, command string) (string, error) {
	instance.Name = "instance-" + instance.Name
	ports, err := p.Entrance(ctx, instance, gateway)
	if err != nil {
		return "", err
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", ports[0].String())
	if err != nil {
		return "", err
	}
	return SSH(conn, command)
}
