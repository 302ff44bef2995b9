package standard

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/quotedprintable"
	"net"
	"net/mail"
	"net/smtp"
	"net/textproto"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/value"
)

const (
	smtpTimeout     = time.Minute
	implicitTLSPort = 465
)

type mailServer struct {
	Host          string `json:"host" required:"true"`
	Port          int    `json:"port" default:"587" minimum:"1" maximum:"65535" description:"465 is TLS. Any other uses STARTTLS if the server has it."`
	Username      string `json:"username"`
	Password      string `json:"password"`
	AccessToken   string `json:"accessToken" description:"An OAuth 2 token, to sign in with in place of a password."`
	ImplicitTLS   bool   `json:"implicitTLS" description:"Starts with TLS on a port other than 465."`
	CACertificate string `json:"caCertificate" description:"In PEM, for a server whose certificate no public authority has signed."`
}

type mailRequest struct {
	withContext
	Server mailServer `json:"smtpSettings" required:"true"`
	From   string     `json:"from" required:"true"`
	To     []struct {
		Name  string `json:"name"`
		Email string `json:"email" required:"true"`
	} `json:"to" required:"true"`
	Subject     string `json:"subject"`
	ContentType string `json:"contentType" default:"text/plain" enum:"text/plain,text/html"`
	Body        string `json:"body"`
}

type mailSent struct {
	withContext
	MessageID string `json:"messageID"`
}

type email struct {
	from string
	to   []string
	text bytes.Buffer
}

func smtpSend(n *component.Node, settings egressSettings) error {
	transform(n, "request", "response", func(ctx context.Context, in mailRequest) (mailSent, error) {
		// A retry uses the same Message-ID, so that mail clients can drop the duplicate.
		sent := mailSent{in.withContext, "<" + component.IdempotencyKey(ctx) + "@dormouse.invalid>"}
		composed, err := compose(&in, sent.MessageID)
		if err != nil {
			return sent, invalid(err)
		}
		secure, err := in.Server.tlsConfig()
		if err != nil {
			return sent, invalid(err)
		}
		err = in.Server.send(ctx, settings, secure, composed)
		if answer, ok := errors.AsType[*textproto.Error](err); ok {
			err = component.Coded(fmt.Sprint("SMTP", answer.Code), fmt.Errorf("%s answered %w", in.Server.Host, err))
			if answer.Code < 500 {
				err = component.Retryable(err)
			}
		} else if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
			err = component.Coded("Untrusted", fmt.Errorf("%s: %w; check host, or set caCertificate", in.Server.Host, err))
		} else if err != nil {
			err = unreachable(in.Server.Host, err)
		}
		return sent, err
	})
	return nil
}

// compose builds the email. It encodes every header value, so that no input can inject a header.
func compose(in *mailRequest, id string) (*email, error) {
	if !utf8.ValidString(in.Subject) || !utf8.ValidString(in.Body) {
		return nil, value.ErrNotText
	}
	from, err := mail.ParseAddress(in.From)
	if err != nil {
		return nil, fmt.Errorf("from: %w", err)
	}
	composed := &email{from: from.Address}
	var named []string
	for i, recipient := range in.To {
		to, err := mail.ParseAddress(recipient.Email)
		if err != nil {
			return nil, fmt.Errorf("to[%d].email: %w", i, err)
		}
		to.Name = recipient.Name
		composed.to = append(composed.to, to.Address)
		named = append(named, to.String())
	}
	if len(named) == 0 {
		return nil, errors.New("to is empty")
	}
	fmt.Fprintf(&composed.text, "From: %s\r\nTo: %s\r\nSubject: %s\r\nDate: %s\r\nMessage-ID: %s\r\nMIME-Version: 1.0\r\n"+
		"Content-Type: %s; charset=utf-8\r\nContent-Transfer-Encoding: quoted-printable\r\n\r\n",
		from,
		strings.Join(named, ",\r\n "),
		mime.QEncoding.Encode("utf-8", in.Subject),
		time.Now().Format(time.RFC1123Z),
		id,
		in.ContentType)
	body := quotedprintable.NewWriter(&composed.text)
	if _, err := io.WriteString(body, in.Body); err != nil {
		return nil, err
	}
	return composed, body.Close()
}

func (s mailServer) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{ServerName: s.Host}
	if s.CACertificate == "" {
		return config, nil
	}
	config.RootCAs = x509.NewCertPool()
	if !config.RootCAs.AppendCertsFromPEM([]byte(s.CACertificate)) {
		return nil, errors.New("smtpSettings.caCertificate has no certificate in PEM")
	}
	return config, nil
}

func (s mailServer) send(ctx context.Context, allowed egressSettings, secure *tls.Config, composed *email) error {
	ctx, cancel := context.WithTimeout(ctx, smtpTimeout)
	defer cancel()
	raw, err := allowed.dialer().DialContext(ctx, "tcp", net.JoinHostPort(s.Host, strconv.Itoa(s.Port)))
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = raw.Close() })
	conn := raw
	if s.ImplicitTLS || s.Port == implicitTLSPort {
		conn = tls.Client(raw, secure)
	}
	client, err := smtp.NewClient(conn, s.Host)
	if err != nil {
		return err
	}
	// Some relays refuse Go's default name, which is localhost.
	if err := client.Hello(composed.from[strings.LastIndexByte(composed.from, '@')+1:]); err != nil {
		return err
	}
	if offered, _ := client.Extension("STARTTLS"); offered {
		err = client.StartTLS(secure)
	}
	if err == nil && (s.Username != "" || s.AccessToken != "") {
		err = client.Auth(&mailAuth{server: s})
	}
	if err == nil {
		err = client.Mail(composed.from)
	}
	for i := 0; i < len(composed.to) && err == nil; i++ {
		err = client.Rcpt(composed.to[i])
	}
	if err != nil {
		return err
	}
	data, err := client.Data()
	if err != nil {
		return err
	}
	_, err = composed.text.WriteTo(data)
	if err == nil {
		err = data.Close()
	}
	// Ignore an error from QUIT. The server may have accepted the message, and a retry would send it twice.
	_ = client.Quit()
	return err
}
