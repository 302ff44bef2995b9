package standard

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/value"
)

type slackSettings struct {
	APIURL string `json:"apiURL" default:"https://slack.com/api"`
}

type slackRequest struct {
	withContext
	Message struct {
		ChannelID  string `json:"channelID" required:"true"`
		SlackToken string `json:"slackToken" required:"true"`
		Text       string `json:"text" required:"true"`
		ThreadTS   string `json:"threadTs"`
		Markup     bool   `json:"markup" description:"Lets the text hold mentions and links in angle brackets."`
	} `json:"slack_message" required:"true"`
}

type slackPost struct {
	Channel  string  `json:"channel"`
	Text     string  `json:"text"`
	ThreadTS *string `json:"thread_ts"`
}

type slackSent struct {
	withContext
	TS string `json:"ts" description:"The message's id, for threadTs."`
}

func slackSend(n *component.Node, settings slackSettings) error {
	transform(n, "request", "response", func(ctx context.Context, in slackRequest) (slackSent, error) {
		post := slackPost{Channel: in.Message.ChannelID, Text: in.Message.Text}
		if !in.Message.Markup {
			post.Text = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;").Replace(post.Text)
		}
		if in.Message.ThreadTS != "" {
			post.ThreadTS = &in.Message.ThreadTS
		}
		response, err := clientSettings{MaxResponseBytes: 1 << 20}.do(ctx, clientRequest{
			Method: http.MethodPost, URL: settings.APIURL + "/chat.postMessage", Timeout: 30, BearerToken: in.Message.SlackToken,
			content: content{
				ContentType: "application/json; charset=utf-8",
				Body:        withoutNulls(component.CodecFor[slackPost]().Encode(post)),
			},
		})
		answer, _ := value.Parse([]byte(response.Body))
		if cause := answer.Get("error").Text(); err == nil && !answer.Get("ok").Truthy() {
			err = component.Coded(cause, fmt.Errorf("the message was refused by Slack: %q", cause))
		}
		return slackSent{in.withContext, answer.Get("ts").Text()}, err
	})
	return nil
}

func withoutNulls(object value.Value) value.Value {
	var keys []string
	var items []value.Value
	for key, item := range object.Fields() {
		if !item.IsNull() {
			keys = append(keys, key)
			items = append(items, item)
		}
	}
	return value.OfObject(keys, items)
}
