package standard

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"net/textproto"
	"net/url"
	"strings"

	"golang.org/x/text/encoding"

	"dormouse.dev/dormouse/internal/flow/value"
)

const (
	urlencodedForm = "application/x-www-form-urlencoded"
	multipartForm  = "multipart/form-data"
	maxFormParts   = 10_000
)

// formFile is a file in a multipart form.
type formFile struct {
	Field       string `json:"field"`
	Filename    string `json:"filename"`
	ContentType string `json:"contentType"`
	Content     string `json:"content"`
}

// postedForm is the content of a request whose body is a form.
type postedForm struct {
	Form  map[string][]string `json:"form" description:"The fields of a posted form."`
	Files []formFile          `json:"files" description:"The files of a multipart form."`
}

// decodeForm returns the form in a body, which is empty if the content type is not that of a form.
func decodeForm(body, contentType string) (postedForm, error) {
	switch mediaType(contentType) {
	case urlencodedForm:
		return decodeURLForm(body, declaredCharset(contentType))
	case multipartForm:
		_, parameters, _ := mime.ParseMediaType(contentType)
		return decodeMultipartForm(body, parameters["boundary"])
	}
	return postedForm{}, nil
}

func decodeURLForm(body string, charset encoding.Encoding) (postedForm, error) {
	fields, err := url.ParseQuery(body)
	if err != nil {
		// curl gives this type to any data, so the request is not at fault. The flow has the body, and no part of a form.
		return postedForm{}, nil
	}
	if charset == nil {
		return postedForm{Form: fields}, nil
	}
	decoded := url.Values{}
	for name, texts := range fields {
		for _, text := range texts {
			key, keyErr := charset.NewDecoder().String(name)
			item, itemErr := charset.NewDecoder().String(text)
			if err := errors.Join(keyErr, itemErr); err != nil {
				return postedForm{}, fmt.Errorf("the form is not in its charset: %w", err)
			}
			decoded.Add(key, item)
		}
	}
	return postedForm{Form: decoded}, nil
}

func decodeMultipartForm(body, boundary string) (postedForm, error) {
	posted := postedForm{Form: map[string][]string{}}
	reader := multipart.NewReader(strings.NewReader(body), boundary)
	for range maxFormParts + 1 {
		part, err := reader.NextPart()
		// NextPart wraps io.EOF if the form is cut short, and returns it bare only at a proper end.
		if errors.Is(err, io.EOF) && errors.Unwrap(err) == nil {
			return posted, nil
		}
		var data []byte
		if err == nil {
			data, err = io.ReadAll(part)
		}
		if err != nil {
			return postedForm{}, fmt.Errorf("the body is not a whole multipart form: %w", err)
		}
		name := part.FormName()
		if part.FileName() == "" {
			posted.Form[name] = append(posted.Form[name], string(data))
		} else {
			posted.Files = append(posted.Files, formFile{name, part.FileName(), part.Header.Get("Content-Type"), string(data)})
		}
	}
	return postedForm{}, fmt.Errorf("the form has more than %d parts; send fewer", maxFormParts)
}

// formItems returns the values of a form's field. An array repeats the field, and null leaves it out.
func formItems(field value.Value) []value.Value {
	if field.Kind() == value.Array || field.IsNull() {
		return field.Items()
	}
	return []value.Value{field}
}

func encodeURLForm(fields value.Value, charset encoding.Encoding) (string, error) {
	form := url.Values{}
	for name, field := range fields.Fields() {
		for _, item := range formItems(field) {
			key, keyErr := inCharset(name, charset)
			text, textErr := inCharset(item.Text(), charset)
			if err := cmp.Or(keyErr, textErr); err != nil {
				return "", err
			}
			form.Add(key, text)
		}
	}
	return form.Encode(), nil
}

// encodeMultipartForm writes a form, and adds its boundary to headers. An object with a filename is a file.
func encodeMultipartForm(fields value.Value, headers http.Header) (string, error) {
	var body strings.Builder
	writer := multipart.NewWriter(&body)
	headers.Set("Content-Type", writer.FormDataContentType())
	for name, field := range fields.Fields() {
		for _, item := range formItems(field) {
			if err := writePart(writer, name, item); err != nil {
				return "", err
			}
		}
	}
	err := writer.Close()
	return body.String(), err
}

func writePart(writer *multipart.Writer, name string, item value.Value) error {
	filename := item.Get("filename").Text()
	contentType := cmp.Or(item.Get("contentType").Text(), "application/octet-stream")
	if strings.ContainsAny(name+filename+contentType, "\r\n") {
		return fmt.Errorf("body: the name, filename or contentType of %.40q has a line break", name)
	}
	if filename == "" {
		return writer.WriteField(name, item.Text())
	}
	part, err := writer.CreatePart(textproto.MIMEHeader{
		"Content-Disposition": {multipart.FileContentDisposition(name, filename)},
		"Content-Type":        {contentType},
	})
	if err == nil {
		_, err = io.WriteString(part, item.Get("content").Text())
	}
	return err
}
