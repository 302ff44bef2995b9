package standard_test

import (
	"crypto/tls"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net"
	"net/http/httptest"
	"net/textproto"
	"strings"
	"testing"

	"dormouse.dev/dormouse/internal/flow/flowtest"
)

// provider is a stand-in for a large provider's mail server. It offers LOGIN and XOAUTH2 only over TLS, and takes mail
// only after a login.
type provider struct {
	config *tls.Config
	raw    net.Conn
	*textproto.Conn
	secure, signedIn bool
}

func (p *provider) startTLS() {
	p.Conn = textproto.NewConn(tls.Server(p.raw, p.config))
	p.secure = true
}

func (p *provider) challenge(text string) string {
	_ = p.PrintfLine("334 %s", base64.StdEncoding.EncodeToString([]byte(text)))
	line, _ := p.ReadLine()
	answer, _ := base64.StdEncoding.DecodeString(line)
	return string(answer)
}

func (p *provider) signIn(argument string) string {
	mechanism, initial, _ := strings.Cut(argument, " ")
	switch mechanism {
	case "LOGIN":
		p.signedIn = p.challenge("Username:")+"/"+p.challenge("Password:") == "ada/key"
	case "XOAUTH2":
		p.signedIn = initial == base64.StdEncoding.EncodeToString([]byte("user=ada\x01auth=Bearer good\x01\x01"))
		if !p.signedIn && p.challenge(`{"status":"401"}`) != "" {
			return "501 cannot decode the response"
		}
	default:
		return "504 unrecognized authentication type"
	}
	if p.signedIn {
		return "235 accepted"
	}
	return "535 credentials not accepted"
}

func (p *provider) serve() {
	defer p.raw.Close()
	for answer := "220 ready"; p.PrintfLine("%s", answer) == nil; {
		if answer == "220 start TLS" {
			p.startTLS()
		}
		line, err := p.ReadLine()
		verb, argument, _ := strings.Cut(line, " ")
		switch {
		case err != nil:
			return
		case verb == "EHLO" && p.secure:
			answer = "250-hello\r\n250 AUTH LOGIN XOAUTH2"
		case verb == "EHLO":
			answer = "250-hello\r\n250 STARTTLS"
		case verb == "STARTTLS":
			answer = "220 start TLS"
		case verb == "AUTH" && p.secure:
			answer = p.signIn(argument)
		case verb == "QUIT":
			answer = "221 bye"
		case !p.signedIn:
			answer = "530 sign in first"
		case verb == "DATA":
			_ = p.PrintfLine("354 go on")
			_, _ = p.ReadDotBytes()
			answer = "250 queued"
		default:
			answer = "250 ok"
		}
	}
}

func TestSMTPSignsInOverTLS(t *testing.T) {
	// httptest has a certificate for the loopback address.
	web := httptest.NewTLSServer(nil)
	web.Close()
	trust := `,"caCertificate":` + quote(string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: web.Certificate().Raw})))
	send := single(t, "smtp_send", "", "request", "response", "error")
	for settings, want := range map[string]string{
		`"password":"key"` + trust:                    `"messageID"`,
		`"password":"key","implicitTLS":true` + trust: `"messageID"`,
		`"accessToken":"good"` + trust:                `"messageID"`,
		`"accessToken":"expired"` + trust:             `"code":"SMTP535"`,
		`"password":"wrong"` + trust:                  `"code":"SMTP535"`,
		`"password":"key"`:                            `"code":"Untrusted","retryable":false`,
	} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		go func() {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			server := &provider{config: web.TLS, raw: conn, Conn: textproto.NewConn(conn)}
			if strings.Contains(settings, "implicitTLS") {
				server.startTLS()
			}
			server.serve()
		}()
		flowtest.Contains(t, send(fmt.Sprintf(
			`{"smtpSettings":{"host":"127.0.0.1","port":%d,"username":"ada",%s},"from":"a@example.com","to":[{"email":"b@example.com"}]}`,
			listener.Addr().(*net.TCPAddr).Port, settings)), want)
		listener.Close()
	}
}
