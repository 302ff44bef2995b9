package standard

import (
	"bytes"
	"context"
	"crypto/tls"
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

	"dormouse.dev/dormouse/internal/flow/component"
)

const (
	smtpTimeout     = time.Minute
	implicitTLSPort = 465
)

type mailServer struct {
	Host     string `json:"host" required:"true"`
	Port     int    `json:"port" default:"587" minimum:"1" maximum:"65535" description:"465 is TLS. Any other uses STARTTLS if the server has it."`
	Username string `json:"username"`
	Password string `json:"password"`
}

type mailRequest struct {
	carried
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
	carried
	MessageID string `json:"messageID"`
}

type letter struct {
	from string
	to   []string
	text bytes.Buffer
}

func smtpSend(n *component.Node, settings reach) error {
	transform(n, "request", "response", func(ctx context.Context, in mailRequest) (mailSent, error) {
		// A repeat has the same id, by which mail programs drop it.
		sent := mailSent{in.carried, "<" + component.IdempotencyKey(ctx) + "@dormouse.invalid>"}
		composed, err := compose(&in, sent.MessageID)
		if err != nil {
			return sent, invalid(err)
		}
		err = in.Server.send(ctx, settings, composed)
		if answer, ok := errors.AsType[*textproto.Error](err); ok {
			err = component.Coded(fmt.Sprint("SMTP", answer.Code), fmt.Errorf("%s answered %w", in.Server.Host, err))
			if answer.Code < 500 {
				err = component.Retryable(err)
			}
		} else if err != nil {
			err = unreachable(in.Server.Host, err)
		}
		return sent, err
	})
	return nil
}

// compose encodes every header, so that no text can add one.
func compose(in *mailRequest, id string) (*letter, error) {
	from, err := mail.ParseAddress(in.From)
	if err != nil {
		return nil, fmt.Errorf("from: %w", err)
	}
	composed := &letter{from: from.Address}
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
	_, err = io.WriteString(body, in.Body)
	return composed, errors.Join(err, body.Close())
}

func (s mailServer) send(ctx context.Context, allowed reach, composed *letter) error {
	ctx, cancel := context.WithTimeout(ctx, smtpTimeout)
	defer cancel()
	raw, err := allowed.dialer().DialContext(ctx, "tcp", net.JoinHostPort(s.Host, strconv.Itoa(s.Port)))
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = raw.Close() })
	conn := raw
	secure := &tls.Config{ServerName: s.Host}
	if s.Port == implicitTLSPort {
		conn = tls.Client(raw, secure)
	}
	client, err := smtp.NewClient(conn, s.Host)
	if err != nil {
		return err
	}
	if offered, _ := client.Extension("STARTTLS"); offered {
		err = client.StartTLS(secure)
	}
	if err == nil && s.Username != "" {
		// This refuses to send a password in the clear, unless to this machine.
		err = client.Auth(smtp.PlainAuth("", s.Username, s.Password, s.Host))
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
	// The message is accepted by now, so a failure here must not have it sent again.
	_ = client.Quit()
	return err
}
