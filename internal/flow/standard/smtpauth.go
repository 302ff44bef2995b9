package standard

import (
	"errors"
	"net/smtp"
	"slices"
)

// mailAuth signs in with the mechanism XOAUTH2 if it has an access token. With a password it uses PLAIN or, on a server
// that offers only that, as Microsoft's do, LOGIN.
type mailAuth struct {
	server mailServer
	// answers are for the server's next challenges.
	answers []string
}

// Start implements smtp.Auth.
func (a *mailAuth) Start(server *smtp.ServerInfo) (mechanism string, response []byte, err error) {
	// PlainAuth refuses to send a password without TLS, except to localhost. That must hold for the others too.
	mechanism, response, err = smtp.PlainAuth("", a.server.Username, a.server.Password, a.server.Host).Start(server)
	if err == nil && a.server.AccessToken != "" {
		// A server that refuses the token sends a challenge, and gives its error only after an empty answer.
		a.answers = []string{""}
		return "XOAUTH2", []byte("user=" + a.server.Username + "\x01auth=Bearer " + a.server.AccessToken + "\x01\x01"), nil
	}
	if err != nil || slices.Contains(server.Auth, "PLAIN") || !slices.Contains(server.Auth, "LOGIN") {
		return mechanism, response, err
	}
	a.answers = []string{a.server.Username, a.server.Password}
	return "LOGIN", nil, nil
}

// Next implements smtp.Auth.
func (a *mailAuth) Next(_ []byte, more bool) ([]byte, error) {
	if !more {
		return nil, nil
	}
	if len(a.answers) == 0 {
		return nil, errors.New("the server asks for more than a user name and a password")
	}
	answer := a.answers[0]
	a.answers = a.answers[1:]
	return []byte(answer), nil
}
