package standard

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	texttransform "golang.org/x/text/transform"

	"dormouse.dev/dormouse/internal/flow/value"
)

const (
	// codings lists the values of Content-Encoding that can be read.
	codings = "gzip, deflate, zstd"
	// maxZstdWindow is the most that RFC 9659 lets a sender use in HTTP.
	maxZstdWindow = 8 << 20
)

var (
	errUnknownCoding = errors.New("the body's Content-Encoding is none of " + codings)
	errBodyTooLarge  = errors.New("the body is too large")
)

// receivedBody is the body of a request or a response that has arrived.
type receivedBody struct {
	Body    string  `json:"body" description:"Uncompressed, and decoded by its declared character set."`
	RawBody *string `json:"rawBody" description:"The bytes that arrived, if they differ from body."`
}

// decodeBody uncompresses raw up to limit bytes, and decodes its character set. It removes the headers that described
// the compressed bytes, so that a flow can pass the rest on with the body.
func decodeBody(raw []byte, headers http.Header, limit int64) (receivedBody, error) {
	plain := raw
	coding := strings.ToLower(strings.Join(headers.Values("Content-Encoding"), ","))
	if len(raw) > 0 && coding != "" && coding != "identity" {
		var err error
		plain, err = uncompress(raw, coding, limit)
		if err != nil {
			return receivedBody{}, err
		}
		headers.Del("Content-Encoding")
		headers.Del("Content-Length")
	}
	if charset := declaredCharset(headers.Get("Content-Type")); charset != nil {
		text, _, err := texttransform.Bytes(unicode.BOMOverride(charset.NewDecoder()), plain)
		// A decoder replaces what it cannot read. The flow then gets the bytes, so that none is lost.
		if err == nil && !bytes.ContainsRune(text, utf8.RuneError) {
			plain = text
		}
	}
	body := receivedBody{Body: string(plain)}
	if !bytes.Equal(plain, raw) {
		body.RawBody = new(string(raw))
	}
	return body, nil
}

func uncompress(raw []byte, coding string, limit int64) (plain []byte, err error) {
	var reader io.Reader
	switch coding {
	case "gzip", "x-gzip":
		reader, err = gzip.NewReader(bytes.NewReader(raw))
	case "deflate":
		reader, err = zlib.NewReader(bytes.NewReader(raw))
	case "zstd":
		// With a concurrency of 1, the decoder starts no goroutine, and need not be closed.
		reader, err = zstd.NewReader(bytes.NewReader(raw), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
	default:
		return nil, errUnknownCoding
	}
	if err == nil {
		plain, err = io.ReadAll(io.LimitReader(reader, limit+1))
	}
	if err != nil {
		return nil, fmt.Errorf("the body is not valid %s: %w", coding, err)
	}
	if int64(len(plain)) > limit {
		return nil, errBodyTooLarge
	}
	return plain, nil
}

// declaredCharset returns the character set that a Content-Type names. It is nil for UTF-8, which needs no conversion,
// and for a name such as binary that is no character set.
func declaredCharset(contentType string) encoding.Encoding {
	if !strings.Contains(contentType, ";") {
		return nil
	}
	_, parameters, _ := mime.ParseMediaType(contentType)
	charset, err := htmlindex.Get(parameters["charset"])
	if err != nil || charset == unicode.UTF8 {
		return nil
	}
	return charset
}

// encode adds the content's headers to headers, and returns the bytes to send as the body.
func (c *content) encode(headers http.Header) (string, error) {
	c.addTo(headers)
	if c.Body.IsNull() {
		return "", nil
	}
	// A length that was passed on from another message may not fit this body. net/http adds the right one.
	headers.Del("Content-Length")
	body, err := c.serialize(headers)
	if err != nil || !c.Compress {
		return body, invalid(err)
	}
	headers.Set("Content-Encoding", "gzip")
	var compressed strings.Builder
	writer := gzip.NewWriter(&compressed)
	_, err = io.WriteString(writer, body)
	err = errors.Join(err, writer.Close())
	return compressed.String(), err
}

// serialize writes the body in the form and the character set that the header Content-Type names.
func (c *content) serialize(headers http.Header) (string, error) {
	contentType := headers.Get("Content-Type")
	if c.Body.Kind() == value.Object {
		switch mediaType(contentType) {
		case urlencodedForm:
			return encodeURLForm(c.Body, declaredCharset(contentType))
		case multipartForm:
			return encodeMultipartForm(c.Body, headers)
		}
	}
	if c.Body.Kind() != value.String {
		if err := value.CheckText(c.Body); err != nil {
			return "", fmt.Errorf("body: %w", err)
		}
	}
	return inCharset(c.Body.Text(), declaredCharset(contentType))
}

// inCharset converts text to a character set, which may be nil. Bytes that are not text stay as they are.
func inCharset(text string, charset encoding.Encoding) (string, error) {
	if charset == nil || !utf8.ValidString(text) {
		return text, nil
	}
	converted, err := charset.NewEncoder().String(text)
	if err != nil {
		return "", errors.New("body has a character that the charset of its content type lacks; use charset=utf-8")
	}
	return converted, nil
}

// mediaType returns a Content-Type without its parameters.
func mediaType(contentType string) string {
	name, _, _ := strings.Cut(contentType, ";")
	return strings.ToLower(strings.TrimSpace(name))
}
